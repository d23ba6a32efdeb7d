"""Kernels with an old or odd Landlock, or with none."""

import json
from dataclasses import replace

import pytest

from overt.records import Program
from overt.runs.store.run import Run
from overt.sandbox.inside.process import landlock
from overt.sandbox.languages import LANGUAGES
from overt.sandbox.languages.row import BuildCache
from overt.settings.groups import ScoreSettings
from tests.support.kernels import python_on
from tests.support.sandboxes import assert_passed, run, sandbox_on


@pytest.fixture
def score_on(cases, tmp_path):
    command = ["-m", "overt", "score", "--references", "--output", tmp_path / "run"]
    command += ["--tasks", cases / "add-task.jsonl"]
    return lambda kernel, *flags: python_on(kernel, *command, *flags)


@pytest.mark.slow
@pytest.mark.skipif(landlock.abi() < 6, reason="does not apply: this kernel has no scopes")
def test_a_kernel_that_rejects_scopes_counts_as_version_5():
    survey = "from overt.sandbox.scorer import survey; print([p[1:] for p in survey()])"
    done = python_on("RHEL 9.7", "-c", survey)
    assert done.stdout.startswith("[(True, 'version 5'), (True, '')"), done.stderr


@pytest.mark.slow
def test_without_landlock_the_refusal_points_to_partial(score_on):
    done = score_on("RHEL 9.2")
    assert (done.returncode, done.stdout) == (1, "")
    assert "Landlock is missing" in done.stderr
    assert "--sandbox partial" in done.stderr


@pytest.mark.slow
def test_partial_says_and_records_what_it_does_not_stop(score_on, tmp_path):
    done = score_on("RHEL 8", "--sandbox", "partial")
    assert "1 of 1" in done.stdout, done.stderr
    assert "warning: this sandbox lets a program read any file" in done.stderr
    assert Run(tmp_path / "run").record.sandbox_layers == ("seccomp", "limits", "namespaces")
    gaps = json.loads((tmp_path / "run" / "run.json").read_text())["sandbox_gaps"]
    assert gaps[0].startswith("read any file")


@pytest.mark.slow
def test_partial_is_refused_without_namespaces(score_on):
    done = score_on("Docker on RHEL 8", "--sandbox", "partial")
    assert (done.returncode, done.stdout) == (1, "")
    assert "needs user namespaces" in done.stderr


@pytest.mark.slow
def test_where_namespaces_are_forbidden_the_run_records_the_other_layers(score_on, tmp_path):
    done = score_on("Docker")
    assert "1 of 1" in done.stdout, done.stderr
    record = Run(tmp_path / "run").record
    assert (record.sandbox_layers, record.sandbox_gaps) == (("landlock", "seccomp", "limits"), ())


MOVES = """
import os, pathlib
os.makedirs("a/b"); os.mkdir("c")
pathlib.Path("f").write_text("new"); pathlib.Path("a/b/f").write_text("old")
pathlib.Path("f").replace("a/b/f")
os.rename("a/b", "c/d")
try:
    os.rename("c/d/f", "a")
except IsADirectoryError:
    found = sorted(map(str, pathlib.Path().rglob("*"))), open("c/d/f").read()
"""


@pytest.mark.parametrize("version", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_program_can_move_its_files_under_an_old_landlock(version):
    with sandbox_on(namespaces=False, landlock=version) as sandbox:
        assert_passed(run(sandbox, MOVES, "assert found == (['a', 'c', 'c/d', 'c/d/f'], 'new')"))


@pytest.mark.slow
def test_a_build_cache_can_move_files_under_landlock_1(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    script = "echo 1 > value && perl -e 'rename q(value), q(cache/value) or die $!'"
    cache = BuildCache({"fill.sh": script}, "bash fill.sh")
    row = replace(LANGUAGES["bash"], cache=cache, env={"CACHE": "{cache}"})
    monkeypatch.setitem(LANGUAGES, "bash", row)
    program = Program("set -e", "[[ $(< $CACHE/value) = 1 ]]", "bash")
    with sandbox_on(landlock=1) as sandbox:
        assert sandbox.submit(program, ScoreSettings(timeout=60)).result().status == "passed"
