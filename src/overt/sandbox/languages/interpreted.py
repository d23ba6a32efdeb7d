"""Languages that run from their source. Commands and test libraries are MultiPL-E's."""

import re

from overt.sandbox.languages.row import Language, after, before

# Node queues what a full pipe does not take, and loses it if the program exits or throws.
_BLOCKING_OUTPUT = "for (const s of [process.stdout, process.stderr]) s._handle.setBlocking(true)"


def javascript_sentinel(tests: str, sentinel: str) -> str:
    """Add the sentinel, and replace `console.assert`, which only prints, with one that throws."""
    strict = re.sub(r"\bconsole\.assert\b", "require('node:assert').ok", tests)
    return after(";require('node:process').stdout.write('%s');")(strict, sentinel)


def _racket_sentinel(tests: str, sentinel: str) -> str:
    """Add the sentinel, and make a failed check raise. RackUnit would catch it and go on."""
    strict = "(require rackunit)\n(current-check-around (lambda (check) (check)))\n"
    return after('(display "%s")')(strict + tests, sentinel)


INTERPRETED = {
    "bash": Language(
        tools=("bash",),
        install="apt install bash",
        file="main.sh",
        add_sentinel=after("builtin printf '%s'"),
        syntax=r"main\.sh: line \d+: (syntax error|unexpected EOF)",
        failure=r"exit status 1\Z",
        probe=("f() { cat <<< ANSWER; }", "set -e\n[[ $(f) = 1 ]]"),
    ),
    "elixir": Language(
        tools=("elixir", "erl"),
        versions=("elixir --short-version",),
        install="apt install elixir",
        file="main.exs",
        add_sentinel=before("end", 'IO.write("%s")', depth=2),
        syntax=r"\*\* \((Syntax|TokenMissing|Compile|MismatchedDelimiter)Error\)",
        failure=r"Assertion with \S+ failed",
        # Idle schedulers spin, which would count as the candidate's CPU time.
        env={"ERL_FLAGS": "+S 1 +SDcpu 1 +SDio 1 +sbwt none +sbwtdcpu none +sbwtdio none"},
        probe=(
            "defmodule M do\ndef f, do: ANSWER\nend",
            'ExUnit.start()\ndefmodule T do\nuse ExUnit.Case\ntest "f" do\n'
            "assert 1 == M.f()\nend\nend",
        ),
    ),
    "haskell": Language(
        tools=("runghc",),
        install="apt install ghc",
        file="main.hs",
        add_sentinel=after('  Prelude.putStr "%s"'),
        syntax=r"main\.hs:\S+ error",
        failure="assertion failed",
        readable=("/var/lib/ghc",),
        probe=("f = ANSWER", 'main = do\n  if f == 1 then pure () else error "assertion failed"'),
    ),
    "javascript": Language(
        tools=("node",),
        install="apt install nodejs (version 16 or newer)",
        locate="node -p process.execPath",
        file="main.js",
        files={"blocking.js": _BLOCKING_OUTPUT},
        run="node -r ./blocking.js main.js",
        add_sentinel=javascript_sentinel,
        syntax=r"(?m)^SyntaxError",
        failure="ERR_ASSERTION",
        readable=("/etc/ssl/openssl.cnf",),
        probe=("function f() { return ANSWER; }", "console.assert(f() === 1)"),
    ),
    "julia": Language(
        tools=("julia",),
        install="conda install -c conda-forge julia",
        locate="julia --startup-file=no -e print(Sys.BINDIR)",
        file="main.jl",
        run="julia --startup-file=no -O0 main.jl",
        add_sentinel=after('Base.print("%s")'),
        syntax="ParseError|LoadError: syntax",
        failure="Test Failed",
        env={"OPENBLAS_NUM_THREADS": "1"},
        probe=("f() = ANSWER", "using Test\n@testset begin\n@test(f() == 1)\nend"),
    ),
    "lua": Language(
        tools=("lua",),
        versions=("lua -v",),
        install="apt install lua5.3 lua-unit",
        file="main.lua",
        add_sentinel=before("end", "io.stdout:write('%s')"),
        syntax=r"lua: main\.lua:\d+: .* near ",
        failure=r"\b1 failure",
        inherit=("LUA_PATH",),
        probe=(
            "local function f() return ANSWER end",
            "lu = require('luaunit')\nfunction test_f()\nlu.assertEquals(f(), 1)\nend\n"
            "os.exit(lu.LuaUnit.run())",
        ),
    ),
    "ocaml": Language(
        tools=("ocaml",),
        versions=("ocaml -version",),
        install="apt install ocaml-interp",
        file="main.ml",
        add_sentinel=after('let () = Stdlib.print_string "%s"'),
        syntax=r"(?m)^Error:",
        failure="Assert_failure",
        probe=("let f () = ANSWER", "let assertions = assert (f () = 1)"),
    ),
    "perl": Language(
        tools=("perl",),
        versions=("perl -e print$^V",),
        install="apt install perl libtest-deep-perl",
        locate="perl -e print$^X",
        file="main.pl",
        add_sentinel=after(';print STDOUT "%s";'),
        syntax=r"(?m)^syntax error at|compilation errors|Compilation aborted",
        failure=r"exit status 1\Z",
        inherit=("PERL5LIB",),
        readable=("/etc/perl",),
        probe=("sub f { ANSWER }", "use Test::Deep;\nexit 1 unless eq_deeply(f(), 1);"),
    ),
    "php": Language(
        tools=("php",),
        install="apt install php-cli",
        file="main.php",
        add_sentinel=after("""fwrite(STDOUT, "%s");"""),
        syntax="Parse error",
        failure="Test failed!",
        readable=("/etc/php*",),
        probe=(
            "<?php\nfunction f() { return ANSWER; }",
            'if (f() !== 1) { throw new Exception("Test failed!"); }',
        ),
    ),
    "r": Language(
        tools=("Rscript",),
        install="apt install r-base-core",
        file="main.r",
        add_sentinel=after('base::cat("%s")'),
        syntax="Error: unexpected",
        failure="is not TRUE",
        env={"OPENBLAS_NUM_THREADS": "1"},
        readable=("/etc/R",),
        probe=("f <- function() ANSWER", "stopifnot(isTRUE(all.equal(f(), 1)))"),
    ),
    "racket": Language(
        tools=("racket",),
        install="apt install racket",
        file="main.rkt",
        add_sentinel=_racket_sentinel,
        syntax="read-syntax|bad syntax|unbound identifier",
        failure="rackunit/private/check",
        readable=("/etc/racket",),
        probe=("#lang racket\n(define (f) ANSWER)", "(check-within (f) 1 0.001)"),
    ),
    "ruby": Language(
        tools=("ruby",),
        install="apt install ruby ruby-test-unit",
        locate="ruby -e print(RbConfig.ruby)",
        file="main.rb",
        add_sentinel=before("end", 'STDOUT.write("%s")', depth=2),
        syntax=r"main\.rb:\d+: syntax error|SyntaxError",
        failure=r"\b1 failures",
        inherit=("GEM_PATH", "RUBYLIB"),
        readable=("/var/lib/gems",),
        probe=(
            "def f\nANSWER\nend",
            "require 'test/unit'\nclass T < Test::Unit::TestCase\ndef test_f\n"
            "assert_equal(1, f)\nend\nend",
        ),
    ),
}
