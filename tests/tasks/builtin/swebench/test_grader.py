import os
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from overt.errors import InputError, MachineError
from overt.tasks.builtin.swebench import grader
from tests.support.processes import wait_until
from tests.support.swebench import ROW

INSTANCE = ROW | {"version": "", "eval_type": "pass_and_fail"}


def log_of(tests):
    return f">>>>> Start Test Output\n{tests}\n>>>>> End Test Output\n"


SLOW = INSTANCE | {"log_parser": "parse_log_django"}, log_of("a ... " * 300_000 + "\n" * 10**6)


def test_the_version_is_that_of_the_package_or_the_extra_is_named(monkeypatch):
    assert grader.grader_version().startswith("swebench 5.")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match="install Overt's swebench extra"):
        grader.grader_version()


def test_a_parser_that_raises_or_takes_too_long_spoils_only_that_report(monkeypatch):
    unknown = INSTANCE | {"log_parser": "parse_log_jekyll"}
    assert grader.eval_report(unknown, log_of(""))["exception"].startswith("ValueError")
    monkeypatch.setattr(grader, "MAX_SECONDS", 0)
    assert grader.eval_report(*SLOW) == {"resolved": False, "out_of_time": True}
    assert "Test Exit Code" in grader.eval_script(INSTANCE)


def test_a_grader_that_died_is_a_fault_and_starts_again():
    grader.parser_names()
    grader._CHILD._process.kill()
    with pytest.raises(MachineError, match="its process ended with -9"):
        grader.parser_names()
    assert "parse_log_pytest" in grader.parser_names()


def test_the_child_ignores_the_locale_and_ends_with_its_parent():
    instance = INSTANCE | {"FAIL_TO_PASS": ["t.py::caf\u00e9"], "PASS_TO_PASS": []}
    program = f"""
import os, sys
from overt.tasks.builtin.swebench import grader
report = grader.eval_report({instance!a}, {log_of("PASSED t.py::café")!a})
print(report["resolved"], "swebench" in sys.modules, grader._CHILD._process.pid, flush=True)
os.kill(os.getpid(), 9)
"""
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | ascii_locale, capture_output=True
    )
    resolved, imported, pid = done.stdout.split()
    assert (resolved, imported) == (b"True", b"False")
    with suppress(psutil.NoSuchProcess):
        child = psutil.Process(int(pid))
        wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE, "the child to end")
