"""Processes that `multiprocessing` starts by `spawn` find the program's code and its locks."""

import pytest

from overt.records import Program
from overt.settings.groups import ScoreSettings
from tests.support.sandboxes import ADD_TESTS, assert_passed, sandbox_on

pytestmark = pytest.mark.slow

POOL = """
import multiprocessing
def total(pair):
    return sum(pair)
def add(a, b):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.map(total, [(a, b)])[0]
"""
ONE_TEST = ADD_TESTS.splitlines()[0]
SCRIPT = POOL + "if __name__ == '__main__':\n    print(add(2, 3))"
PROGRAMS = {
    "tests with no main guard": Program(POOL, ONE_TEST),
    "a script": Program(SCRIPT, "assert run_script('') == '5\\n'", script=True),
    "an imported answer": Program(POOL, f"from solution import add\n{ONE_TEST}"),
}


@pytest.mark.parametrize("isolation", ["shared", "separate"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_pool_runs_the_codes_own_function(one_sandbox, name, isolation):
    limits = ScoreSettings(isolation=isolation, timeout=30)
    assert_passed(one_sandbox.submit(PROGRAMS[name], limits).result())


def test_a_pool_needs_no_namespaces():
    with sandbox_on(ScoreSettings(workers=1), namespaces=False) as sandbox:
        assert_passed(sandbox.submit(Program(POOL, ONE_TEST), ScoreSettings(timeout=30)).result())


@pytest.mark.parametrize("isolation", ["shared", "separate"])
def test_its_processes_count_toward_the_time_limit(one_sandbox, isolation):
    busy = "import time\n    while time.process_time() < 0.9: pass\n    return sum(pair)"
    program = Program(POOL.replace("return sum(pair)", busy), ONE_TEST)
    limits = ScoreSettings(isolation=isolation, timeout=0.6)
    assert one_sandbox.submit(program, limits).result().status == "timeout"
