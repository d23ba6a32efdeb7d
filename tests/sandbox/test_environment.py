"""What a program inherits from the user's shell or the machine is either fixed or recorded."""

import json
import platform
import subprocess
import sys

import pytest

from overt.records import Program
from overt.sandbox import oracles
from overt.sandbox.inside.messages import ResourceLimits
from overt.sandbox.interpreter import find_interpreter
from overt.sandbox.scorer import LocalScorer
from tests.support.sandboxes import assert_passed, run

ORACLE = Program("f = abs", "record(f(-1))")
OWN = find_interpreter(None)


def test_the_loaders_path_is_recorded_only_if_it_is_set(monkeypatch, tmp_path):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    with LocalScorer() as sandbox:
        assert "LD_LIBRARY_PATH" not in sandbox.check("python")
    plain = oracles.values_path(ORACLE, OWN)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    with LocalScorer() as sandbox:
        facts = sandbox.check("python").split(", ")
    assert facts[:2] == [f"Python {platform.python_version()}", f"LD_LIBRARY_PATH={tmp_path}"]
    assert oracles.values_path(ORACLE, OWN) != plain


def test_the_shells_limits_are_in_run_json(cases, tmp_path):
    shell = ["sh", "-c", 'ulimit -s 8192 && ulimit -v 9000000 && exec "$@"', "sh"]
    score = [sys.executable, "-m", "overt", "score", "--references", "--output", tmp_path / "run"]
    subprocess.run([*shell, *score, "--tasks", cases / "add-task.jsonl"], check=True)
    (task,) = json.loads((tmp_path / "run" / "run.json").read_text())["tasks"].values()
    assert task["toolchain"].endswith(", ulimit -Hs 8192, ulimit -v 9000000")


def test_the_time_zone_is_not_the_machines(one_sandbox):
    """Without the variable, libc reads /etc/localtime."""
    assert_passed(run(one_sandbox, "import os\nzone = os.getenv('TZ')", "assert zone == 'UTC'"))
    with one_sandbox.folder() as folder:
        result = folder.run(["/bin/sh", "-c", "echo $TZ"], ResourceLimits(20, 256))
    assert result.output == "UTC\n"


@pytest.mark.parametrize("field", ["model name", "CPU part"])
def test_each_processor_has_its_own_values_of_a_reference(monkeypatch, tmp_path, field):
    """They include time limits, which follow from how long the reference took."""
    monkeypatch.setattr(oracles, "_machine", oracles._machine.__wrapped__)
    monkeypatch.setattr(oracles, "_CPU_INFO", tmp_path / "cpuinfo")

    def path_on(processor, megahertz, cores):
        core = f"{field}\t: {processor}\ncpu MHz\t\t: {megahertz}\n\n"
        (tmp_path / "cpuinfo").write_text(core * cores)
        return oracles.values_path(ORACLE, OWN)

    assert path_on("A", 2000, 2) == path_on("A", 3000, 8) != path_on("B", 2000, 2)
