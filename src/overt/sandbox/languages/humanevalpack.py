"""HumanEvalPack's variants of five languages: its tests need other flags and libraries."""

import re
from dataclasses import replace

from overt.sandbox.languages.compiled import COMPILED, JAVA, JAVAC, precompiled_header
from overt.sandbox.languages.interpreted import INTERPRETED
from overt.sandbox.languages.row import BuildCache, Library, before

# The benchmark puts these before every C++ answer.
_CPP_HEADERS = (
    "stdlib.h algorithm cmath math.h numeric stdio.h vector set map queue stack list deque "
    "boost/any.hpp string climits cstring iostream sstream fstream"
)
_CPP_PRELUDE = "using namespace std;\n" + "".join(f"#include<{h}>\n" for h in _CPP_HEADERS.split())

# The Go tests use one assertion of testify, and one JavaScript problem one function of js-md5.
# Both are written out here, so that neither package has to be installed.
_GO_ASSERT = """package main

import (
	"reflect"
	"testing"
)

type overtAssertions struct{ t *testing.T }

var assert overtAssertions

func (overtAssertions) New(t *testing.T) overtAssertions { return overtAssertions{t} }

func (a overtAssertions) Equal(expected, actual interface{}, _ ...interface{}) {
	a.t.Helper()
	if !reflect.DeepEqual(expected, actual) {
		a.t.Fatalf("expected %#v, got %#v", expected, actual)
	}
}
"""
_JS_MD5 = (
    "module.exports = text => require('node:crypto').createHash('md5').update(text).digest('hex')"
)

_CRATES = ("md5", "rand", "regex")
_CARGO_TOML = """[package]
name = "crates"
version = "0.0.0"

[dependencies]
md5 = "0.7"
rand = "0.8"
regex = { version = "1", default-features = false, features = ["std", "unicode"] }

[profile.dev]
debug = false
incremental = false
"""
_CARGO_BUILD = (
    "cargo build --offline --target-dir cache --config source.crates-io.replace-with='local' "
    "--config source.local.directory='{library}/..' -p md5 -p rand -p regex"
)


def _rust_sentinel(tests: str, sentinel: str) -> str:
    """Add the sentinel, and port `gen_range` from rand 0.4 to 0.8, which distributions ship."""
    current = re.sub(r"\.gen_range\(([^,()]+), ", r".gen_range(\1..", tests)
    return before("}", 'print!("%s");', depth=2)(current, sentinel)


HUMANEVALPACK = {
    "cpp-humanevalpack": replace(
        COMPILED["cpp"],
        install="apt install g++ libboost-dev libssl-dev",
        prepare=str,
        cache=precompiled_header(_CPP_PRELUDE, "g++ -std=c++11"),
        build="g++ -std=c++11 -include {cache}/common.h -fmax-errors=3 main.cpp -o main -lcrypto",
        probe=(
            "#include<openssl/md5.h>\nint f() { return boost::any_cast<int>(ANSWER); }",
            "int main() { assert(f() == 1); }",
        ),
    ),
    "go-humanevalpack": replace(
        COMPILED["go"],
        files={"assert_test.go": _GO_ASSERT},
        build=f"{COMPILED['go'].build} assert_test.go",
        probe=(COMPILED["go"].probe[0], "func TestF(t *testing.T) { assert.New(t).Equal(1, f()) }"),
    ),
    "java-humanevalpack": replace(
        COMPILED["java"],
        install="apt install default-jdk-headless",
        library=None,
        file="Main.java",
        build=f"{JAVAC} Main.java",
        run=f"{JAVA} -cp . Main",
        probe=(
            "class Solution { int f() { return ANSWER; } }",
            "public class Main { public static void main(String[] args) {"
            " if (new Solution().f() != 1) throw new AssertionError(); } }",
        ),
    ),
    "javascript-humanevalpack": replace(
        INTERPRETED["javascript"],
        files={**INTERPRETED["javascript"].files, "node_modules/js-md5.js": _JS_MD5},
    ),
    "rust-humanevalpack": replace(
        COMPILED["rust"],
        tools=("rustc", "cargo", "cc"),
        install="apt install cargo gcc librust-md5-dev librust-rand-dev librust-regex-dev",
        library=Library("md5*", ("/usr/share/cargo/registry",)),
        cache=BuildCache({"Cargo.toml": _CARGO_TOML, "src/lib.rs": ""}, _CARGO_BUILD),
        build="rustc --test --edition 2021 -A warnings -C strip=debuginfo main.rs -o main "
        "-L {cache}/debug/deps " + " ".join(f"--extern {crate}" for crate in _CRATES),
        run="./main --nocapture",
        add_sentinel=_rust_sentinel,
        probe=(
            "use {md5, rand::Rng, regex::Regex};\nfn f() -> i32 { ANSWER }",
            "mod tests { #[test] fn f() { assert!(super::f() == 1); } }",
        ),
    ),
}
