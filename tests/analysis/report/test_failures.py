"""The cause of a failure is found in what the real sandbox and toolchains write."""

import shutil

import pytest

import overt
from overt.analysis.report.failures import find_failure

NOISE = "print('Error: printed'); print('KeyError: printed', flush=True)\n"
CASES = "_check_cases([('1', '2')], run_script, str.__eq__)"

CAUSES = {
    "def f(): return 1 / 0": "ZeroDivisionError: division by zero",
    "def f(): return 2": "AssertionError · assert f() == 1",
    "def f(): raise KeyError": "KeyError",
    "class Oops(Exception): pass\ndef f(): raise Oops('no')": "Oops: no",
    "def f(): raise ValueError('real\\nOSError: quoted')": "ValueError: real",
    "def g(): return 1": "NameError: the code does not define f",
    "import os\ndef f(): os._exit(0)": "exited with status 0 before the tests ended",
    "def f(:": "SyntaxError: invalid syntax",
}
SCRIPT_CAUSES = {
    "import sys; print('Error: late', file=sys.stderr); [][0]": (
        "IndexError: list index out of range"
    ),
    "print(3)": "AssertionError: the output is wrong · case 1",
}


@pytest.mark.parametrize("isolation", ["shared", "separate"])
def test_what_a_program_prints_is_not_its_error(isolation):
    programs = [overt.Program(NOISE + code, "assert f() == 1", entry_point="f") for code in CAUSES]
    programs += [overt.Program(code, CASES, script=True) for code in SCRIPT_CAUSES]
    with overt.Sandbox(workers=1, isolation=isolation, timeout=60) as sandbox:
        outcomes = sandbox.run(programs)
    assert "Error: printed" in outcomes[0].output
    found = [find_failure(each.status, each.output, "python").headline for each in outcomes]
    assert found == [*CAUSES.values(), *SCRIPT_CAUSES.values()]


def test_a_limit_is_the_cause_whatever_was_printed():
    with overt.Sandbox(workers=1, timeout=0.2) as sandbox:
        (outcome,) = sandbox.run([overt.Program(NOISE + "while True: pass", "assert f()")])
    failure = find_failure(outcome.status, outcome.output, "python")
    assert (failure.headline, failure.exception) == ("used more than 0.2 s of CPU time", "")


@pytest.mark.parametrize(
    ("language", "status", "output", "headline"),
    [
        (
            "go",
            "syntax",
            "# command-line-arguments_test\n./main_test.go:15:12: undefined: nope\n",
            "./main_test.go:15:12: undefined: nope",
        ),
        (
            "rust",
            "error",
            "thread 'main' (47) panicked at main.rs:8:12:\nindex out of bounds\nexit status 101",
            "index out of bounds · thread 'main' (47) panicked at main.rs:8:12:",
        ),
        (
            "cpp",
            "error",
            "terminate called after throwing an instance of 'x'\n  what():  no\nkilled by signal 6",
            "no · terminate called after throwing an instance of 'x'",
        ),
    ],
)
def test_compiled_languages(language, status, output, headline):
    """The outputs are shortened from those of the real compilers, which take seconds to run."""
    assert find_failure(status, output, language).headline == headline


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "tool", "code", "cause"),
    [
        (
            "javascript",
            "node",
            "console.log('Error: printed'); null.x",
            "TypeError: Cannot read prop",
        ),
        (
            "javascript",
            "node",
            "console.log('Error: printed'); throw new Error('real')",
            "Error: real",
        ),
        ("ruby", "ruby", "puts 'Error: printed'; $stdout.flush; 1 / 0", "(ZeroDivisionError)"),
        (
            "perl",
            "perl",
            "print STDERR 'Error: printed', $/; die 'real';",
            "real at main.pl line 1",
        ),
    ],
)
def test_other_languages(language, tool, code, cause):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not on the PATH")
    with overt.Sandbox(workers=1, timeout=60) as sandbox:
        (outcome,) = sandbox.run([overt.Program(code, "", language)])
    assert "Error: printed" in outcome.output
    assert cause in find_failure(outcome.status, outcome.output, language).headline
