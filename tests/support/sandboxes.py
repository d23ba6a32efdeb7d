"""Sandboxes as on different machines, and short ways to run a program in one."""

import textwrap
from contextlib import ExitStack, contextmanager
from unittest import mock

from overt.errors import MachineError
from overt.records import Program
from overt.sandbox import scorer
from overt.settings.groups import ScoreSettings

MACHINES = {
    "everything": {},
    "no namespaces": {"namespaces": False},
    "Linux 5.13 in Docker": {"namespaces": False, "landlock": 1},
}
"""The arguments of `sandbox_on` that imitate each machine."""

ADD_TESTS = "assert add(2, 3) == 5\nassert add(-1, 1) == 0"


@contextmanager
def sandbox_on(settings=None, namespaces=True, landlock=1000):
    """A sandbox on a kernel that may forbid namespaces, with at most this version of Landlock."""
    configure, version = scorer.fork_server_config, min(scorer.landlock_abi(), landlock)

    def configure_if_allowed(policy, *others):
        if policy.namespaces and not namespaces:
            raise MachineError("namespaces are forbidden")
        return configure(policy, *others)

    kernel = {"fork_server_config": configure_if_allowed, "landlock_abi": lambda: version}
    with ExitStack() as stack:
        with mock.patch.multiple(scorer, **kernel):
            sandbox = stack.enter_context(scorer.LocalScorer(settings))
        yield sandbox


def run(sandbox, code, tests="", **limits):
    program = Program(textwrap.dedent(code), textwrap.dedent(tests))
    return sandbox.submit(program, ScoreSettings(**{"timeout": 20, **limits})).result()


def run_body(sandbox, body, **limits):
    """Run `body` as that of a function which should add two numbers."""
    code = "def add(a, b):\n" + textwrap.indent(textwrap.dedent(body), "    ")
    return run(sandbox, code, ADD_TESTS, **limits)


def assert_passed(outcome):
    assert (outcome.status, outcome.output) == ("passed", "")
