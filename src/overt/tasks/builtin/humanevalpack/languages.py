"""HumanEvalPack's six languages: where to cut an answer, its imports, and its tests' seeds."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from overt.tasks.data import DataFile, github
from overt.tasks.extraction.other_languages import go_imports
from overt.tasks.extraction.other_source import SYNTAX, split_pieces

# The benchmark lets an answer use these without importing them.
_PYTHON_IMPORTS = (
    "import math, re, sys, copy, datetime, itertools, collections, heapq, statistics, functools, "
    "hashlib, string; from typing import *; from collections import *"
)
_GO_PACKAGES = "math strings fmt strconv time bytes regexp sort math/rand crypto/md5 testing"

# These languages' tests draw random inputs, so their verdicts could differ from run to run.
# For each: the tests' source of randomness, what replaces it, and its definition.
_GENERATORS = {
    "go": (
        r"rand\.New\(rand\.NewSource\(time\.Now\(\)\.UnixNano\(\)\)\)|\brand(?=\.Int31n)",
        "overtRandom",
        # A prompt imports time for the tests, and Go refuses an import that is not used.
        "var overtRandom, _ = rand.New(rand.NewSource(42)), time.Now",
    ),
    "javascript": (
        r"Math\.random",
        "overtRandom",
        ";let overtState = 123456789; const overtRandom = () =>"
        " (overtState = overtState * 48271 % 2147483647) / 2147483647;",
    ),
    "rust": (
        r"\brand(?=::thread_rng|::random)",
        "crate::overt_rand",
        """mod overt_rand {
    use rand::{distributions::{Distribution, Standard}, rngs::StdRng, Rng, SeedableRng};
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    static SEED: AtomicU64 = AtomicU64::new(42);
    pub fn thread_rng() -> StdRng { StdRng::seed_from_u64(SEED.fetch_add(1, Relaxed)) }
    pub fn random<T>() -> T where Standard: Distribution<T> { thread_rng().gen() }
}""",
    ),
}


@dataclass(frozen=True)
class PackLanguage:
    key: str
    """The name in the benchmark's tasks and files."""
    name: str
    title: str
    extension: str
    timeout: float
    sha256: str
    stop_strings: tuple[str, ...] = ()
    broken_prompts: Mapping[str, str] = field(default_factory=dict)
    """By problem id: why the reference fails when it is appended to the `prompt` field."""
    broken_declarations: Mapping[str, str] = field(default_factory=dict)
    """The same for the `declaration` field, which is the prompt without its docstring."""

    @property
    def data(self) -> DataFile:
        path = f"evaluation/create/humaneval-x/data/{self.key}/data/humanevalpack.jsonl"
        url = github("bigcode-project/octopack", "e17a8f6470264286bc6a52eb8263582083bf3bf6", path)
        return DataFile(f"humanevalpack/{self.key}/humanevalpack.jsonl", url, self.sha256)


PACK_LANGUAGES = (
    PackLanguage(
        "python",
        "python",
        "Python",
        "py",
        10.0,
        "b1376d72be4bd016a62ad043d9de3846edb8d63edf1222da802a31330c14c3a7",
        ("\nclass", "\ndef", "\n#", "\n@", "\nprint", "\nif", "\nassert"),
    ),
    PackLanguage(
        "cpp",
        "cpp",
        "C++",
        "cpp",
        60.0,
        "891a390c1b9d2cb85dd8fbebcf1d88dbdd565734a6b2b3259f9ddb3fe95e33d7",
    ),
    PackLanguage(
        "go",
        "go",
        "Go",
        "go",
        20.0,
        "0ee2cdca46d70afb33d913a0d4b205624fe4ded2f28c2efdb241727221837993",
        ("\n//", "\nfunc main(", "struct", "\nfunc"),
        {"Go/27": "the prompt imports strings, and Go refuses an import that is not used"},
        {f"Go/{n}": "the declaration lacks a helper function" for n in (10, 32, 38, 50)},
    ),
    PackLanguage(
        "java",
        "java",
        "Java",
        "java",
        10.0,
        "a8d077d300bbdc2eda91e1a733deb2944678bce8fcc7eb272214626516768cc1",
    ),
    PackLanguage(
        "js",
        "javascript",
        "JavaScript",
        "js",
        10.0,
        "04c86c1fac5f33818d9187cba278ed1dfc66cc259372dd8342126aa580fb7569",
    ),
    # The benchmark's 300 s are for building crates, which is not the program's time here.
    PackLanguage(
        "rust",
        "rust",
        "Rust",
        "rs",
        20.0,
        "01ece28eaf490d7af037ce53095083dacfd38022cf5b82662ccb78024dc269a1",
    ),
)


def first_function(text: str, language: str) -> str:
    """Cut `text` at the end of the function (in Java, the class) that the prompt opens.

    As in the benchmark's own runner, a brace counts even inside a string or a comment.
    """
    text = text.rstrip()
    if language == "python":
        return re.split(r"(?:\A|\n)(?=\S)", text, maxsplit=1)[0]
    depth = 2 if language == "java" else 1
    for brace in re.finditer("[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[: brace.end()]
    if language == "java" and "public static void main" in text:
        text = text.partition("public static void main")[0] + "}"
    text = text[: text.rfind("}") + 1] or text
    class_is_open = language == "java" and text.count("{") - text.count("}") == 1
    return text + "\n}" if class_is_open else text


def runnable(code: str, language: str, tests: str) -> str:
    """`code` as the benchmark runs it. The C++ headers are added by the toolchain."""
    if language == "python":
        return _with_python_imports(code)
    if language == "cpp":
        return code.partition("int main")[0]
    if language == "java":
        return code.replace("public class Main {\n    }", "")
    if language == "go":
        return _with_go_imports(code, tests)
    return code


def _with_python_imports(code: str) -> str:
    # NumPy takes longer to import than most tests take to run.
    numpy = "; import numpy, numpy as np" if re.search(r"\b(np|numpy)\b", code) else ""
    future = re.match(r"(?:from __future__ .*\n)*", code)
    at = future.end() if future else 0
    return f"{code[:at]}{_PYTHON_IMPORTS}{numpy}\n{code[at:]}"


def _with_go_imports(code: str, tests: str) -> str:
    syntax = SYNTAX["go"]
    pieces = [piece for piece in split_pieces(code, syntax) if not piece.match(syntax.heading)]
    own = "".join(piece.text for piece in pieces if piece.match(syntax.imports))
    missing = [package for package in _GO_PACKAGES.split() if f'"{package}"' not in own]
    body = "".join(piece.text for piece in pieces)
    return f"package main\n{go_imports(missing, body + tests)}{body}"


def seeded(tests: str, language: str) -> str:
    """`tests` with their random generator replaced by one with a fixed seed."""
    if language not in _GENERATORS:
        return tests
    source, replacement, definition = _GENERATORS[language]
    changed, count = re.subn(source, replacement, tests)
    return f"\n{definition}\n{changed}" if count else tests
