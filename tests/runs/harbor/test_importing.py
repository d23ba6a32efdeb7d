"""`overt score JOB_FOLDER`, on made-up jobs. test_runtimes.py imports one that Harbor wrote."""

import json

import pytest

import overt
from tests.support.browsers import browser, visit  # noqa: F401
from tests.support.harbor import write_job

# ruff: noqa: F811


def summary(folder="run"):
    return overt.Run(folder).summary["tasks"]["terminal-bench"]


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_job_gets_scores_and_says_what_it_lacks(overt_cli, tmp_path):
    options = {"temperature": 0.7, "llm_kwargs": {"api_key": "sk-secret"}}
    trials = ("a", 1), ("a", 0), ("b", "AgentTimeoutError"), ("b", 0)
    write_job(tmp_path / "job", *trials, attempts=2, agent={"kwargs": options})
    for _ in range(2):
        assert (result := overt_cli("score", "job", "--output", "run")).code == 0, result.err
    assert [summary()[key] for key in ("pass@1", "pass@2", "cost")] == [0.25, 0.5, 1]
    assert summary()["endings"] == {"submitted": 3, "time": 1}
    assert summary()["tokens"] == {"prompt": 40, "completion": 12, "reasoning": 0}
    assert "does not record top_p, max_new_tokens" in result.out
    assert "Harbor's own mean" not in result.out
    record = overt.Run("run").record
    assert record.settings["temperature"].value == 0.7
    assert record.tasks["terminal-bench"].spec == "terminal-bench@2.0"
    stored = [path.read_text() for path in (tmp_path / "run").iterdir()]
    assert not any("sk-secret" in text for text in (*stored, result.err))


def test_a_fault_is_pending_where_harbor_counts_a_zero(overt_cli, tmp_path):
    write_job(tmp_path / "job", ("a", 1), ("b", "EnvironmentStartTimeoutError"), planned=["c"])
    said = " ".join(overt_cli("score", "job", "--output", "run").out.split())
    assert "Harbor's own mean is 0.5, and ours is 1" in said
    assert "same command" not in said
    assert (summary()["pending"], "pass@1" in summary()) == (2, False)
    assert [fault["message"] for fault in summary()["faults"]] == [
        "EnvironmentStartTimeoutError",
        "the job has no result for it",
    ]


def test_a_partial_reward_stays_a_number(overt_cli, tmp_path):
    run = overt.score(write_job(tmp_path / "job", ("a", 0.25), ("b", 1)), output="run")
    assert [verdict.reward for verdict in run.verdicts()] == [0.25, 1]
    assert (summary()["reward"], summary()["pass@1"]) == (0.625, 0.5)
    assert "62.5" in overt_cli("table", "run", "--metric", "reward").out


def test_two_jobs_are_compared(overt_cli, tmp_path):
    write_job(tmp_path / "one", ("a", 1), ("b", 0), agent={"kwargs": {"temperature": 1}})
    slower = {"agent": {"kwargs": {"temperature": 0}}, "timeout_multiplier": 2}
    write_job(tmp_path / "two", ("a", 1), ("b", 1), **slower)
    edit(tmp_path / "two/b__1/lock.json", task={"name": "b", "digest": "sha256:new"})
    edit(tmp_path / "two/lock.json", trials=[])
    for name in ("one", "two"):
        overt.score(name, output=f"run-{name}")
    said = overt_cli("compare", "run-one", "run-two").out
    for part in ("50.0% -> 100.0%", "temperature", "agent_timeout_multiplier", "sha256:new"):
        assert part in said


def test_steps_follow_a_trajectory_through_its_continuations(overt_cli, tmp_path):
    agent = write_job(tmp_path / "job", ("a", 1), ("b", 1)) / "a__0/agent"
    call = {"tool_call_id": "1", "function_name": "bash", "arguments": {"command": "ls"}}
    seen = {"results": [{"source_call_id": "1", "content": [{"type": "image"}]}]}
    steps = [
        {"source": "agent", "message": "Old.", "is_copied_context": True},
        {"source": "agent", "message": "", "tool_calls": [call], "observation": seen},
        {"source": "agent", "message": "Last.", "reasoning_content": "Hm."},
    ]
    following = {"continued_trajectory_ref": "trajectory.cont-1.json"}
    edit(agent / "trajectory.json", **following)
    (agent / "trajectory.cont-1.json").write_text(json.dumps({"steps": steps, **following}))
    (tmp_path / "job/b__1/agent/trajectory.json").write_text("{")
    assert "no ATIF: b__1" in overt_cli("score", "job", "--output", "run").err
    first, second, third = (s for s in overt.Run("run").steps() if s.id.problem_id == "a")
    assert [message.content for message in first.messages + third.messages] == ["Do a.", "[image]"]
    assert (second.reply.tool_calls[0].arguments, third.reply.reasoning) == (
        {"command": "ls"},
        "Hm.",
    )
    assert summary()["pass@1"] == 1


@pytest.mark.parametrize(
    ("file", "changes", "flags", "cause"),
    [
        ("b__1/result.json", {"agent_info": {"name": "aider"}}, [], "1 of aider"),
        ("b__1/result.json", {"config": {"timeout_multiplier": 3}}, [], "options or limits"),
        ("b__1/result.json", {"task_name": "a"}, [], "two versions of a"),
        ("b__1/result.json", {"task_name": None}, [], "result.json is not as Harbor writes it at"),
        ("config.json", {}, ["--timeout", 5], "leave out --timeout"),
        ("config.json", {}, ["--tasks", "humaneval"], "leave out --tasks"),
    ],
)
def test_what_cannot_be_one_score_is_refused(overt_cli, tmp_path, file, changes, flags, cause):
    edit(write_job(tmp_path / "job", ("a", 1), ("b", 0)) / file, **changes)
    result = overt_cli("score", "job", "--output", "run", *flags)
    assert (result.code, cause in result.err, (tmp_path / "run").exists()) == (2, True, False)


def test_trials_are_not_graded_again_or_exported_as_code(overt_cli, tmp_path):
    overt.score(write_job(tmp_path / "job", ("a", 1)), output="run")
    assert "cannot be graded again" in overt_cli("score", "run").err
    assert str(tmp_path / "job") in overt_cli("export", "run", "--format", "evalplus").err


@pytest.mark.slow
def test_the_report_shows_a_trial_and_no_patch(visit, tmp_path):
    overt.score(write_job(tmp_path / "job", ("a", 0.25)), output="run")
    page = visit(tmp_path / "run/report.html", "#open=terminal-bench:a&sample=0&step=1")
    page.shows(".agent-step .said", ["<b>Done.</b>"])
    [text] = page.texts(".samples")
    assert "0.20.0" in page.texts("dd")
    assert all(part in text for part in ("Trial a__0 · reward 0.25", "Prompt"))
    assert not any(word in text.lower() for word in ("patch", "malformed"))
