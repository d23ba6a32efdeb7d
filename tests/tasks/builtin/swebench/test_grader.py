import json
import os
import sys
from contextlib import suppress
from subprocess import PIPE

import psutil
import pytest

from overt.errors import InputError, MachineError
from overt.tasks.builtin.swebench import grader
from tests.support.processes import wait_until
from tests.support.swebench import ROW

INSTANCE = ROW | {"version": "", "eval_type": "pass_and_fail"}


def log_of(tests):
    return f">>>>> Start Test Output\n{tests}\n>>>>> End Test Output\n"


SLOW = (
    INSTANCE | {"log_parser": "parse_log_django"},
    log_of("a ... Testing against Django installed in \n" * 10**5),
)
"""A regex of this parser would take hours."""


def test_the_version_is_that_of_the_package_or_the_extra_is_named(monkeypatch):
    assert grader.grader_version().startswith("swebench 5.")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match="install Overt's swebench extra"):
        grader.grader_version()


def test_a_parser_that_raises_or_takes_too_long_spoils_only_that_report(monkeypatch):
    unknown = INSTANCE | {"log_parser": "parse_log_jekyll"}
    assert grader.eval_report(unknown, log_of(""))["exception"].startswith("ValueError")
    monkeypatch.setattr(grader, "MAX_SECONDS", 0.01)
    with pytest.raises(TimeoutError):
        grader.eval_report(*SLOW)
    assert "Test Exit Code" in grader.eval_script(INSTANCE)


def test_a_grader_that_died_is_a_fault_and_starts_again():
    grader.parser_names()
    grader._CHILD._process.kill()
    with pytest.raises(MachineError, match="its process ended with -9"):
        grader.parser_names()
    assert "parse_log_pytest" in grader.parser_names()


@pytest.mark.slow
def test_the_child_ignores_the_locale_and_ends_with_its_parent_even_in_a_regex():
    instance = INSTANCE | {"FAIL_TO_PASS": ["t.py::caf\u00e9"], "PASS_TO_PASS": []}
    program = f"""
import json, sys
from overt.tasks.builtin.swebench import grader
report = grader.eval_report({instance!a}, {log_of("PASSED t.py::café")!a})
print(report["resolved"], "swebench" in sys.modules, flush=True)
grader.MAX_SECONDS = 600
grader.eval_report(*json.load(sys.stdin))
"""
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    with psutil.Popen([sys.executable, "-c", program], env=env, stdin=PIPE, stdout=PIPE) as parent:
        assert parent.stdout.readline() == b"True False\n"
        [child] = parent.children()
        idle = child.cpu_times().user
        parent.stdin.write(json.dumps(SLOW).encode())
        parent.stdin.close()
        wait_until(lambda: child.cpu_times().user > idle + 0.2, "the parser to be at work")
        parent.kill()
    with suppress(psutil.NoSuchProcess):
        wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE, "the child to end", 60)
