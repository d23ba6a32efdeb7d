"""Runs of a task in workspaces, through the command line and in the toy image."""

import json
import re

import pytest

import overt
from overt.workspaces.pool import Pool
from tests.support.agents import AgentStandIn, bash
from tests.support.images import toy_row
from tests.support.instances import FIX, SUBMIT, AgentBackend, instance, write_instances
from tests.support.scripted import write_model, write_task
from tests.support.swebench import write_rows


@pytest.fixture(autouse=True)
def own_checks(monkeypatch, tmp_path):
    monkeypatch.setattr("overt.runs.pipeline.instances.user_cache_path", tmp_path.joinpath)
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "model")


@pytest.fixture
def agent(monkeypatch):
    backend = AgentBackend()
    monkeypatch.setattr("overt.models.spec.open_backend", lambda *_: backend)
    return backend


@pytest.fixture
def graded(monkeypatch):
    """The workspaces in which a patch was graded."""
    specs, once = [], Pool.once
    monkeypatch.setattr(Pool, "once", lambda *a: specs.append(a[1]) or once(*a))
    return specs


@pytest.fixture
def run(overt_cli, agent):
    def command(*flags, tasks="mine.jsonl", output="run"):
        return overt_cli("run", "--model", "model", "--tasks", tasks, "--output", output, *flags)

    return command


def summary(folder="run"):
    return overt.Run(folder).summary["tasks"]["mine"]


def statuses(folder="run"):
    return {verdict.problem_id: verdict.status for verdict in overt.Run(folder).verdicts()}


def predict(path, **patches):
    return write_rows(path, [{"instance_id": k, "model_patch": v} for k, v in patches.items()])


def test_an_agent_is_graded_on_its_patch_alone(run, agent, tmp_path, graded):
    write_instances(tmp_path, "fixed", "unsubmitted", "slow")
    agent.scripts["unsubmitted"] = [FIX, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; echo Done."]
    agent.scripts["slow"] = ["git log --all --oneline", FIX, "true"]
    assert (result := run("--max_steps", 3)).code == 0, result.err
    assert statuses() == {"fixed": "passed", "unsubmitted": "error", "slow": "failed"}
    stored = overt.Run("run")
    patches = {patch.problem_id: patch for patch in stored.completions()}
    assert (patches["fixed"].text, patches["fixed"].turn) == (toy_row()["patch"], 2)
    assert (patches["slow"].text, patches["slow"].ending) == ("", "max_steps")
    [history] = next(s for s in stored.steps() if s.id.problem_id == "slow").commands
    assert ("Add median" in history.output, "Fix median" in history.output) == (True, False)
    task = stored.record.tasks["mine"]
    index = json.loads((tmp_path / toy_row()["image"][4:] / "index.json").read_text())
    assert task.workspaces.images == {toy_row()["image"]: index["manifests"][0]["digest"]}
    assert task.toolchain.startswith("swebench 5.")

    asked, checks = len(agent.requests), len(graded)
    assert run("--max_steps", 3).code == 0
    assert (len(agent.requests), len(graded)) == (asked, checks)


def test_a_run_names_the_agent_that_it_takes_by_default(run, tmp_path):
    write_instances(tmp_path, "a")
    source = "task (mine, by the protocol mini-swe-agent)"
    assert re.search(rf"max_steps +250 +{re.escape(source)}", run().err)
    assert overt.Run("run").record.settings["max_steps"].where == source
    assert "by the protocol mini-swe-agent" in (tmp_path / "run/report.html").read_text()


@pytest.mark.slow
def test_a_resume_keeps_finished_episodes_and_names_the_others(run, agent, tmp_path, graded):
    write_instances(tmp_path, "first", "second", "third")
    agent.scripts["second"] = ["touch left-over", "true", "true", KeyboardInterrupt()]
    assert run("--max_episodes", 1).code == 130
    assert (statuses(), summary()["pending"]) == ({"first": "passed"}, 2)
    assert [patch.problem_id for patch in overt.Run("run").completions()] == ["first"]

    graded.clear()
    for flags in (
        ["--network"],
        ["--memory_mb", 999],
        ["--max_steps", 9],
        ["--max_new_tokens", 99999],
    ):
        assert "cannot resume mine with other settings" in run(*flags).err
    assert graded == []
    agent.requests, agent.scripts["second"] = [], [f"ls left-over || {FIX}", SUBMIT]
    assert "start again from step 1: second sample 0." in run().err
    assert {request.problem_id for request in agent.requests} == {"second", "third"}
    assert (summary()["pass@1"], summary()["tokens"]["completion"]) == (1, 6 * 4)
    assert len(list(overt.Run("run").steps())) == 6


def test_at_most_max_episodes_are_open(run, tmp_path, monkeypatch):
    write_instances(tmp_path, "a")
    counts, opened, released = [], Pool.open, []
    monkeypatch.setattr(
        "overt.runs.pipeline.workspaces.LocalWorkspaces.release", lambda _, n: released.append(n)
    )
    monkeypatch.setattr(
        Pool, "open", lambda *a: counts.append(len(counts) + 1 - len(released)) or opened(*a)
    )
    assert run("--generation_only", "--n_samples", 5, "--max_episodes", 2).code == 0
    assert (len(counts), len(released), max(counts)) == (5, 5, 2)


@pytest.mark.parametrize("broken", [{"image": "oci:later"}, {"base_commit": "1" * 40}])
def test_a_fault_of_the_image_leaves_the_sample_pending(run, agent, tmp_path, broken):
    write_instances(tmp_path, "sound", instance("broken", **broken))
    result = run()
    assert (result.code, "faults have left 1 sample pending\n  broken: " in result.err) == (1, True)
    assert (statuses(), "pass@1" in summary()) == ({"sound": "passed"}, False)
    assert {request.problem_id for request in agent.requests} == {"sound"}
    if "image" in broken:
        (tmp_path / "later").symlink_to(toy_row()["image"][4:])
        assert (run().code, summary()["pass@1"]) == (0, 1)


@pytest.mark.slow
def test_a_fault_in_grading_keeps_the_patch(run, agent, tmp_path, monkeypatch):
    write_instances(tmp_path, "a")
    assert run("--n_samples", 1).code == 0

    def full(*_):
        raise overt.MachineError("the disk is full", "free some")

    with monkeypatch.context() as patched:
        patched.setattr(Pool, "once", full)
        assert "a: the disk is full; free some" in run("--n_samples", 2).err
    agent.requests = []
    assert (summary()["generated"], summary()["pending"]) == (2, 1)
    assert (run("--n_samples", 2).code, summary()["passed"], agent.requests) == (0, 2, [])


def test_the_score_is_given_without_instances_that_cannot_pass_or_fail(overt_cli, tmp_path, graded):
    rows = "sound", "empty", instance("never", "false"), instance("always", "true"), "left-out"
    write_instances(tmp_path, *rows)
    gold = toy_row()["patch"]
    predict(tmp_path / "preds.jsonl", sound=gold, empty="", never=gold, always=gold)
    result = overt_cli("score", "preds.jsonl", "--tasks", "mine.jsonl", "--output", "run")
    assert (result.code, "count as failed: left-out." in result.err) == (0, True)
    failed = overt.Run("run").record.tasks["mine"].failed_references
    assert {id: f.cannot_fail for id, f in failed.items()} == {"never": False, "always": True}
    assert summary()["pass@1"] == 2 / 5
    assert summary()["without_failed_references"]["pass@1"] == pytest.approx(1 / 3)
    assert len(graded) == 2 * 4 + 3
    assert overt.Run("run").record.settings["prompt_template"].value is None

    assert overt_cli("score", "run").code == 0
    assert overt_cli("score", "run", "--output", "b").code == 0
    assert (len(graded), summary("b")) == (2 * 4 + 3 + 3, summary())


@pytest.mark.parametrize("status", ["failed", "timeout"])
@pytest.mark.slow
def test_a_run_of_the_gold_patches_replaces_the_cached_check(tmp_path, monkeypatch, status):
    write_instances(tmp_path, "flaky", instance("always", "true"))
    predict(tmp_path / "preds.jsonl", flaky="", always="")

    def failed(*words):
        run = overt.score(*words, tasks="mine.jsonl", references=not words)
        return set(run.record.tasks["mine"].failed_references)

    with monkeypatch.context() as patched:
        patched.setattr(Pool, "once", lambda *_: overt.Outcome(status))
        assert failed("preds.jsonl") == {"flaky", "always"}
    assert failed("preds.jsonl") == ({"flaky", "always"} if status == "failed" else set())
    assert failed() == {"always"}
    assert failed("preds.jsonl") == {"always"}


@pytest.mark.slow
def test_patches_are_graded_later_and_the_record_keeps_the_agents_limits(
    run, overt_cli, tmp_path, graded
):
    write_instances(tmp_path, "a")
    assert (run("--generation_only", "--memory_mb", 999).code, graded) == (0, [])
    for flags, folder in ((["--output", "copy"], "copy"), ([], "run")):
        assert (result := overt_cli("score", "run", "--memory_mb", 777, *flags)).code == 0, (
            result.err
        )
        stored = overt.Run(folder)
        values = {name: entry.value for name, entry in stored.record.settings_of("mine").items()}
        assert (values["agent_memory_mb"], values["memory_mb"], graded[-1].memory_mb) == (
            999,
            777,
            777,
        )
        assert "<pr_description>" in values["prompt_template"]
        assert [(s.number, bool(s.verdict)) for s in stored.steps()] == [(1, False), (2, True)]
        assert summary(folder)["pass@1"] == 1
    result = overt_cli("run", "--like", "run", "--output", "again")
    assert "1 of 1 sample identical" in result.out, result.err


@pytest.mark.slow
def test_a_protocols_max_cost_is_inactive_until_a_cost_is_known(run, agent, tmp_path):
    write_instances(tmp_path, "a")
    run("--generation_only")
    limit = overt.Run("run").record.settings["max_cost"]
    assert (limit.value, limit.active) == (3, False)
    agent.cost = 3.5
    for _ in range(2):
        run("--generation_only", output="priced")
        assert overt.Run("priced").record.settings["max_cost"].active
    assert [patch.ending for patch in overt.Run("priced").completions()] == ["max_cost"]


@pytest.mark.parametrize(
    ("tasks", "flags", "cause"),
    [
        ("mine.jsonl", ["--max_cost", 1], "no cost is known"),
        ("mine.jsonl", ["--turns", 2], "graded once"),
        ("mine.jsonl", ["--chat", "false"], "--chat"),
        ("mine.jsonl", ["--isolation", "shared"], "isolation has no effect on mine"),
        ("mine.jsonl", ["--prefill", "Sure"], "prefill has no effect on mine"),
        ("starter", ["--max_steps", 5], "max_steps has no effect on starter"),
        ("starter", ["--network"], "network has no effect on starter"),
    ],
)
def test_a_setting_that_cannot_be_applied_is_refused(run, tmp_path, tasks, flags, cause):
    write_instances(tmp_path, "a")
    result = run(*flags, tasks=tasks)
    assert (result.code, cause in result.err, (tmp_path / "run").exists()) == (2, True, False)


@pytest.mark.parametrize(("flags", "requests"), [([], 64), (["--max_requests", 4], 4)])
@pytest.mark.slow
def test_max_episodes_lets_that_many_requests_through(overt_cli, tmp_path, flags, requests):
    write_instances(tmp_path, "a")
    with AgentStandIn(bash(SUBMIT)) as server:
        words = ["--tasks", "mine.jsonl", "--generation_only", "--max_episodes", 64, *flags]
        assert overt_cli("run", *server.flags, *words, "--output", "run").code == 0
    assert overt.Run("run").record.settings["max_requests"].value == requests


@pytest.mark.slow
def test_a_users_max_cost_that_a_server_cannot_serve_can_be_removed(overt_cli, tmp_path):
    write_instances(tmp_path, "a")
    with AgentStandIn(bash(FIX), bash(SUBMIT)) as server:
        words = [
            "run",
            *server.flags,
            "--tasks",
            "mine.jsonl",
            "--generation_only",
            "--output",
            "run",
        ]
        assert "or remove max_cost" in overt_cli(*words, "--max_cost", 1).err
        assert overt_cli(*words).code == 0


def test_a_judge_refuses_a_task_in_workspaces(tmp_path):
    with pytest.raises(overt.InputError, match="the answers of mine are patches"):
        overt.Judge(write_instances(tmp_path, "a"))


@pytest.mark.slow
def test_one_run_holds_both_kinds_of_task(run, agent, tmp_path):
    write_instances(tmp_path, "a")
    write_task(tmp_path / "add.jsonl", 1)
    assert (result := run("--max_steps", 2, tasks="mine.jsonl,add.jsonl")).code == 0, result.err
    stored = overt.Run("run")
    assert {v.task: v.status for v in stored.verdicts()} == {"mine": "passed", "add": "failed"}
    assert "max_steps" not in stored.record.settings_of("add")


@pytest.mark.slow
def test_a_sweep_over_a_limit_is_compared(overt_cli, agent, tmp_path, monkeypatch):
    monkeypatch.setattr("overt.runs.experiments.sweep.check_weights", lambda _: None)
    write_instances(tmp_path, "a")
    grid = {"model": "model", "tasks": "mine.jsonl", "grid": {"max_steps": [1, 2]}}
    (tmp_path / "grid.json").write_text(json.dumps(grid))
    for asked in (3, 0):
        agent.requests = []
        result = overt_cli("sweep", "grid.json", "--output", "sweep")
        assert (result.code, len(agent.requests)) == (0, asked), result.err
    cells = sorted(path.parent for path in tmp_path.glob("sweep/*/run.json"))
    assert [summary(cell)["pass@1"] for cell in cells] == [0, 1]
    assert "max_steps" in overt_cli("compare", *cells).out


@pytest.mark.slow
def test_a_permission_that_a_trial_would_lack_is_not_tried_alone(overt_cli, tmp_path):
    write_instances(tmp_path, "a")
    predict(tmp_path / "preds.jsonl", a=toy_row()["patch"])
    overt.score("preds.jsonl", "mine.jsonl", output="a")
    overt.score("preds.jsonl", "mine.jsonl", output="b", timeout=99, network=True)
    assert "so this is not tried alone" in overt_cli("compare", "a", "b", "--attribute").out
    assert [path.name.split("-")[1] for path in tmp_path.glob("a-vs-b/*")] == ["timeout"]
