"""How much a program prints, and when, does not change its verdict."""

from dataclasses import replace

import pytest

from overt.records import Program
from overt.sandbox.languages import LANGUAGES
from tests.support.toolchains import judge

_FLOOD = "console.log('x'.repeat(200000))"
_FILL = "for (int i = 0; i < {}; i++) putchar('x');"
PROGRAMS = {
    "after the tests": ("bash", "trap 'printf %200000s x' EXIT"),
    "in a timer": ("javascript", f"setTimeout(() => {_FLOOD});"),
    "and then exits": ("javascript", f"{_FLOOD}; setImmediate(() => process.exit(0));"),
    "before a failure": ("javascript", f"{_FLOOD}; console.error('y'.repeat(200000));"),
    # The buffer of 4096 bytes fills within the sentinel, and stderr comes before the rest.
    "on both streams": (
        "cpp-plain",
        "#include <assert.h>\n#include <stdio.h>\n"
        f'struct A {{ A() {{ {_FILL.format(4090)} }} ~A() {{ fputs("y", stderr); }} }} a;',
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", PROGRAMS)
def test_a_program_that_prints_much(one_sandbox, monkeypatch, case):
    probe = ("int f() { return ANSWER; }", LANGUAGES["cpp"].probe[1])
    monkeypatch.setitem(LANGUAGES, "cpp-plain", replace(LANGUAGES["cpp"], cache=None, probe=probe))
    language, noise = PROGRAMS[case]
    code, tests = LANGUAGES[language].probe
    programs = {n: Program(f"{noise}\n{code.replace('ANSWER', n)}", tests, language) for n in "12"}
    outcomes = judge(one_sandbox, programs)
    assert [outcome.status for outcome in outcomes.values()] == ["passed", "failed"], outcomes
