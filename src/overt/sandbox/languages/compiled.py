"""Languages with a build step. Standards, flags and libraries are MultiPL-E's."""

from overt.sandbox.languages.interpreted import INTERPRETED, javascript_sentinel
from overt.sandbox.languages.row import BuildCache, Language, Library, before

_CPP_INCLUDES = "#include<assert.h>\n#include<bits/stdc++.h>\n"

# A short-lived JVM starts faster with one collector thread and one compiler.
JAVA = "java -XX:+UseSerialGC -XX:-UsePerfData -Xmx{memory_mb}m -ea"
_JAVAC = (
    "javac -J-XX:+UseSerialGC -J-XX:-UsePerfData -J-XX:TieredStopAtLevel=1 "
    "-J-XX:+IgnoreUnrecognizedVMOptions -proc:none -encoding UTF8"
)
JAVAC = _JAVAC + " -J-XX:SharedArchiveFile={cache}/javac.jsa"

_GO_BUILD = "go test -c -ldflags=-w -o main main_test.go"
_GO_PACKAGES = (
    "bufio bytes container/heap container/list crypto/md5 encoding/hex errors fmt math math/big "
    "math/bits math/cmplx math/rand reflect regexp sort strconv strings time unicode/utf8"
)
_GO_IMPORTS = "".join(f'import _ "{package}"\n' for package in _GO_PACKAGES.split())
_GO_TEST = f'package main\n{_GO_IMPORTS}import "testing"\nfunc TestF(t *testing.T) {{}}'


def precompiled_header(text: str, compiler: str) -> BuildCache:
    """`{cache}/common.h`, which g++ loads at once instead of parsing it."""
    return BuildCache({"cache/common.h": text}, f"{compiler} -x c++-header cache/common.h")


def _use_precompiled_header(code: str) -> str:
    """Swap the prompt's includes for the precompiled header, which must come first in a file."""
    if code.startswith(_CPP_INCLUDES):
        return '#include "common.h"\n\n' + code.removeprefix(_CPP_INCLUDES)
    return code


def _cpp_sentinel(tests: str, sentinel: str) -> str:
    """Add the sentinel, and switch assertions back on in case the code defined NDEBUG."""
    strict = tests.replace("int main", "\n#undef NDEBUG\n#include <assert.h>\nint main", 1)
    return before("}", '__builtin_printf("%s");')(strict, sentinel)


def _csharp_sentinel(tests: str, sentinel: str) -> str:
    """Add the sentinel, and replace `Debug.Assert`, which only prints, with one that throws."""
    strict = tests.replace("Debug.Assert(", "OvertTests.Assert(")
    return before("}", 'System.Console.Error.Write("%s");', depth=2)(strict, sentinel) + (
        "\nstatic class OvertTests { public static void Assert(bool holds) {"
        ' if (!holds) throw new System.Exception("Assertion failed"); } }\n'
    )


COMPILED = {
    "cpp": Language(
        tools=("g++",),
        install="apt install g++",
        file="main.cpp",
        prepare=_use_precompiled_header,
        cache=precompiled_header(_CPP_INCLUDES, "g++ -std=c++17"),
        build="g++ -std=c++17 -I{cache} -fmax-errors=3 main.cpp -o main",
        run="./main",
        add_sentinel=_cpp_sentinel,
        failure="Assertion .* failed",
        probe=(_CPP_INCLUDES + "int f() { return ANSWER; }", "int main() { assert(f() == 1); }"),
    ),
    "csharp": Language(
        tools=("mcs", "mono"),
        install="apt install mono-mcs libmono-system-numerics4.0-cil",
        file="main.cs",
        build="mcs -r:System.Numerics.dll main.cs -out:main.exe",
        run="mono main.exe",
        add_sentinel=_csharp_sentinel,
        failure="Assertion failed",
        env={"MONO_DISABLE_SHARED_AREA": "1"},
        readable=("/etc/mono",),
        probe=(
            "using System.Numerics;\nclass Problem { static BigInteger F() { return ANSWER; }",
            "static void Main() { Debug.Assert(F() == 1); } }",
        ),
    ),
    "d": Language(
        tools=("ldc2", "gcc"),
        install="apt install ldc gcc",
        file="main.d",
        build="ldc2 -unittest main.d -of=main",
        run="./main",
        add_sentinel=before("}", 'import core.stdc.stdio : printf; printf("%s");', depth=2),
        failure=r"unittest\] (unittest failure|Assertion failure)",
        readable=("/etc/ldc2.conf",),
        probe=("int f() { return ANSWER; }", "unittest { assert(f() == 1); }\nvoid main(){}"),
    ),
    "go": Language(
        tools=("go",),
        versions=("go version",),
        install="apt install golang-go",
        locate="go env GOROOT",
        file="main_test.go",
        # `go test` compiles and vets every package that a program imports, once for each cache.
        cache=BuildCache({"main_test.go": _GO_TEST}, _GO_BUILD),
        build=_GO_BUILD,
        run="./main",
        add_sentinel=before("}", 'if !t.Failed() { println("%s") }'),
        failure=r"(?s)\A(?!.*\npanic: ).*--- FAIL",
        env={"GOCACHE": "{cache}", "CGO_ENABLED": "0", "GOPROXY": "off", "GOTOOLCHAIN": "local"},
        probe=(
            'package main\nimport "testing"\nfunc f() int { return ANSWER }',
            "func TestF(t *testing.T) { if f() != 1 { t.Fail() } }",
        ),
    ),
    "java": Language(
        tools=("javac", "java"),
        versions=("javac -version",),
        install="apt install default-jdk-headless libjavatuples-java",
        library=Library("javatuples*.jar", ("/usr/share/java", "/usr/multiple")),
        file="Problem.java",
        # The compiler's own classes, ready to be mapped into memory. JDK 12 and older make none.
        cache=BuildCache(
            {"A.java": "import java.util.*;\nclass A { Object a = Arrays.asList(1).stream(); }"},
            f"{_JAVAC} -J-XX:ArchiveClassesAtExit=cache/javac.jsa A.java",
        ),
        build=JAVAC + " -cp {library} Problem.java",
        run=JAVA + " -cp .:{library} Problem",
        add_sentinel=before("}", 'java.lang.System.err.print("%s");', depth=2),
        failure="java.lang.AssertionError",
        readable=("/etc/java*",),
        probe=(
            "import org.javatuples.*;\n"
            "class Problem { static int f() { return Unit.with(ANSWER).getValue0(); }",
            "public static void main(String[] args) { assert(f() == 1); } }",
        ),
    ),
    "rust": Language(
        tools=("rustc", "cc"),
        install="apt install rustc gcc",
        locate="rustc --print sysroot",
        file="main.rs",
        build="rustc -A warnings -C strip=debuginfo main.rs -o main",
        run="./main",
        add_sentinel=before("}", 'print!("%s");'),
        failure="assertion.* failed",
        probe=("fn f() -> i32 { ANSWER }", "fn main() { assert_eq!(f(), 1); }"),
    ),
    "scala": Language(
        tools=("scalac", "scala", "java"),
        versions=("scalac -version", "java -version"),
        install="apt install scala",
        file="main.scala",
        build="scalac -J-XX:TieredStopAtLevel=1 -nobootcp main.scala",
        run="scala -J-Xmx{memory_mb}m -nobootcp -cp . Problem",
        add_sentinel=before("}", 'java.lang.System.err.print("%s");', depth=2),
        failure="java.lang.AssertionError",
        env={"JAVA_OPTS": "-XX:+UseSerialGC -XX:-UsePerfData"},
        readable=("/etc/java*",),
        probe=(
            "object Problem { def f() = ANSWER",
            "def main(args: Array[String]) = { assert(f() == 1); } }",
        ),
    ),
    "typescript": Language(
        tools=("node", "tsc"),
        versions=("tsc --version", "node --version"),
        install="apt install nodejs node-typescript, or npm install -g typescript",
        locate=INTERPRETED["javascript"].locate,
        file="main.ts",
        # Strict checks were off by default until TypeScript 6.
        build="tsc --target esnext --module commonjs --strict false --skipLibCheck main.ts",
        files=INTERPRETED["javascript"].files,
        run=INTERPRETED["javascript"].run,
        add_sentinel=javascript_sentinel,
        failure="ERR_ASSERTION",
        readable=INTERPRETED["javascript"].readable,
        probe=(
            "function f(): number { return ANSWER; }",
            "declare var require: any;\nrequire('node:assert').deepEqual(f(), 1);",
        ),
    ),
}
