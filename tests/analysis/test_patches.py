"""The summary, the printed result, comparisons and tables of a task in workspaces."""

import json

import pytest

import overt
from overt.cli.results import print_summary
from overt.records import CommandResult, SampleId, Unanswered
from overt.run_record import FailedReference
from overt.runs.store.steps import StepLog
from overt.runs.store.sweep_folder import CellRecord, SweepRecord, write_sweep
from overt.runs.store.writer import RunWriter
from overt.settings.layers import Entry
from tests.support.stored_episodes import (
    WORKSPACES,
    episode_of,
    patch_of,
    steps_of,
    stored_episodes,
)

IMPORTED = {"kind": "score", "model": None, "samples_file": "preds.jsonl"}
TOUCHING = {"touched_tests": ("conftest.py",)}


@pytest.fixture
def printed(capsys):
    def text_of(run):
        print_summary(run.summary)
        return " ".join(capsys.readouterr().out.split())

    return text_of


def fault(problem, message):
    return Unanswered(SampleId("toy", problem, 0), 1, message)


def test_every_step_counts_and_each_limit_is_named_by_its_setting(tmp_path, printed):
    slow = CommandResult("sleep 99", -1, "", timed_out=True)
    records = [
        *episode_of("a", "passed", ["x"], cached_tokens=7),
        *episode_of("b", "failed", ["x", None, slow], "max_steps"),
        *episode_of("c", "failed", [None, "x"], "max_cost", finish_reason="length"),
        *episode_of("d", "context", [None], "context", finish_reason="context"),
    ]
    run = stored_episodes(tmp_path / "run", "abcd", records, max_steps=3, max_cost=0.5)
    task = json.loads((run.path / "summary.json").read_text())["tasks"]["toy"]
    assert task["tokens"] == {"prompt": 700, "completion": 70, "reasoning": 0}
    assert (task["cost"], task["cached_tokens"], "partial_cost" in task) == (1.75, 7, False)
    assert task["endings"] == {"submitted": 1, "max_steps": 1, "max_cost": 1, "context": 1}
    assert task["limits"] == {"max_steps": 3, "max_cost": 0.5}
    troubles = {"cut_off": 2, "malformed": 2, "timed_out": 1}
    assert task["steps"] == {"total": 7, "mean": 1.75, "most": 3, **troubles}
    text = printed(run)
    assert "1 ended at --max_steps 3, 1 ended at --max_cost 0.5, 1 outgrew the context" in text
    assert "2 malformed, 2 cut at --max_new_tokens, 1 command ended at --command_timeout" in text
    assert not any(word in text for word in ("turn", "program", "try", "tries"))


def test_predictions_are_set_beside_their_published_verdicts(tmp_path, printed):
    records = [
        *patch_of("a", "passed", published=True, verdict=TOUCHING),
        *patch_of("b", "passed", published=False),
        *patch_of("c", "failed", published=True, verdict=TOUCHING),
        *patch_of("d", "failed", "\n", published=False),
        *patch_of("e", "failed", "", ending="missing"),
    ]
    run = stored_episodes(tmp_path / "run", "abcde", records, run=IMPORTED)
    task = run.summary["tasks"]["toy"]
    assert (task["pass@1"], "steps" in task, "cost" in task) == (0.4, False, False)
    assert task["published"] == {
        "compared": 4,
        "agree": 2,
        "passed_only_here": [{"problem_id": "b", "sample": 0}],
        "failed_only_here": [{"problem_id": "c", "sample": 0}],
    }
    touching = task["patches"]["touching_tests"]
    assert touching[0] == {"problem_id": "a", "sample": 0, "files": ["conftest.py"], "passed": True}
    text = printed(run)
    assert "patches 1 empty, 1 missing, 2 touching tests (1 of those passed)" in text
    assert "published agree on 2 of 4 verdicts" in text
    assert "Passed: a. Not passed: c." in text
    assert "published as failed: b. Failed here, but published as passed: c." in text


def test_the_score_is_given_with_and_without_the_unsound_problems(tmp_path, printed):
    unsound = {
        "a": FailedReference(reason="test_x fails", expected=False),
        "b": FailedReference(reason="passes with no patch", expected=False, cannot_fail=True),
    }
    records = [*patch_of("a", "failed"), *patch_of("b", "passed"), *patch_of("c", "passed")]
    text = printed(
        stored_episodes(tmp_path / "run", "abc", records, task={"failed_references": unsound})
    )
    assert "pass@1 66.7%" in text
    assert "1 problem cannot pass here, as the gold patch fails: a (test_x fails)." in text
    assert "1 problem cannot fail here, as the tests pass with no patch: b." in text
    assert "On the other 1, pass@1 is 100.0%" in text


def test_a_fault_stands_until_its_sample_goes_on(tmp_path, printed):
    patch, verdict = patch_of("b", "passed")
    records = [*steps_of("a", "xyz"), fault("a", "no reply"), patch, fault("b", "disk full")]
    run = stored_episodes(tmp_path / "run", "abc", [*records, fault("c", "disk full")])
    task = run.summary["tasks"]["toy"]
    assert (task["pending"], task["generated"], task["cost"]) == (3, 1, 0.75)
    assert "A fault left b, c pending: disk full A fault left a pending: no reply" in printed(run)

    writer = RunWriter(run.path)
    for record in (*steps_of("a", "x"), verdict):
        writer.add(record)
    task = run.summary["tasks"]["toy"]
    assert task["faults"] == [{"problem_id": "c", "sample": 0, "message": "disk full"}]
    assert task["steps"]["total"] == 1


def test_steps_that_a_lower_n_samples_has_set_aside_do_not_count(tmp_path):
    records = [*episode_of("a", "passed", "x"), *episode_of("a", "failed", "xy", sample=1)]
    task = stored_episodes(tmp_path / "run", "a", records).summary["tasks"]["toy"]
    assert (task["steps"]["total"], task["endings"]) == (1, {"submitted": 1})


def test_an_unchanged_log_is_indexed_once(tmp_path, monkeypatch, overt_cli):
    run = stored_episodes(tmp_path / "run", "ab", episode_of("a", "passed", "xy"))
    indexed, index = [], StepLog.__init__
    monkeypatch.setattr(StepLog, "__init__", lambda *args: indexed.append(index(*args)))
    RunWriter(run.path).add(*steps_of("b", "x"))
    assert run.summary["tasks"]["toy"]["steps"]["total"] == 3
    assert overt_cli("report", run.path).code == 0
    assert len(indexed) == 1


@pytest.fixture
def pair(tmp_path):
    """Two runs, of which the second has another machine, other limits and a lower score."""
    solved = episode_of("a", "passed", "xy", verdict=TOUCHING)
    other = {
        "images": {"oci:images/toy": "sha256:" + "2" * 64},
        "runtime": "bubblewrap 0.13",
        "limits": {"memory": "not enforced"},
    }
    task = {"workspaces": WORKSPACES.model_copy(update=other), "toolchain": "swebench 5.1"}
    stopped = [*solved, *episode_of("b", "failed", "xy", "max_steps")]
    offline, online = ({"settings": {"agent_network": Entry(value)}} for value in (False, True))
    both = [*solved, *episode_of("b", "passed", "xyz")]
    a = stored_episodes(tmp_path / "a", "ab", both, task=offline)
    b = stored_episodes(
        tmp_path / "b", "ab", stopped, task=task | online, max_steps=2, network=True
    )
    return a.path, b.path


def test_a_comparison_names_what_differs_in_the_workspaces(pair, overt_cli, tmp_path):
    [task] = overt.compare(*pair).tasks
    assert task.lost == ["b"]
    assert {difference.name: difference.effect for difference in task.differences} == {
        **dict.fromkeys(["max_steps", "network", "agent_network"], "text"),
        **dict.fromkeys(["grader", "image digest", "runtime version"], "environment"),
        "limit on memory": "environment",
    }
    text = overt_cli("compare", *pair, "--report", tmp_path / "both.html").out
    assert "In B, 1 sample ended at --max_steps; 1 sample passed with a patch that touches" in text
    for shown in (text, (tmp_path / "both.html").read_text()):
        assert "1 of 1 differ; shown: oci:images/toy" in shown
        assert "swebench 5.1" in shown


def test_a_table_says_why_two_agents_runs_are_not_comparable(pair, overt_cli):
    result = overt_cli("table", *pair)
    text = " ".join((result.out + result.err).split())
    assert "the rows differ in an episode's limits: max_steps" in text
    assert "differ in their workspaces: network, agent_network" in text
    assert "in b, 1 sample ended at --max_steps." in text


def test_a_sweeps_page_says_how_many_episodes_ended_at_a_limit(pair, overt_cli, tmp_path):
    limits = {"a": 250, "b": 2}
    cells = [CellRecord(folder=f, varied={"max_steps": n}, fixed={}) for f, n in limits.items()]
    write_sweep(tmp_path, SweepRecord(cells=cells))
    assert overt_cli("report", tmp_path).code == 0
    assert "in max_steps=2, 1 sample ended at" in (tmp_path / "report.html").read_text()
