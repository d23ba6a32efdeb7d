"""Sandboxes as on different machines, and short ways to run a program in one."""

import textwrap

from overt.records import Program
from overt.settings.groups import ScoreSettings

MACHINES = {
    "everything": {},
    "no namespaces": {"namespaces": False},
    "Linux 5.13 in Docker": {"namespaces": False, "landlock": 1},
}
"""The arguments of `LocalScorer` that imitate each machine."""

ADD_TESTS = "assert add(2, 3) == 5\nassert add(-1, 1) == 0"


def run(sandbox, code, tests="", **limits):
    program = Program(textwrap.dedent(code), textwrap.dedent(tests))
    return sandbox.submit(program, ScoreSettings(**{"timeout": 20, **limits})).result()


def run_body(sandbox, body, **limits):
    """Run `body` as that of a function which should add two numbers."""
    code = "def add(a, b):\n" + textwrap.indent(textwrap.dedent(body), "    ")
    return run(sandbox, code, ADD_TESTS, **limits)


def assert_passed(outcome):
    assert (outcome.status, outcome.output) == ("passed", "")
