"""Runs of made-up tasks, with the real Harbor and its Terminus 2, in the toy image."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import overt
from tests.support.agents import AgentStandIn
from tests.support.gguf import smol_folder
from tests.support.harbor import (
    CHECK,
    CONTEXT,
    SOLVING,
    WRITE,
    harbor_command,
    require_harbor,
    typed,
    write_task,
)
from tests.support.processes import wait_until
from tests.support.stand_ins import refusal

pytestmark = pytest.mark.slow
HALF = 'echo \'{"reward": 0.5, "style": 3}\' > /logs/verifier/reward.json'


@pytest.fixture(autouse=True)
def built():
    require_harbor()


@pytest.fixture
def server():
    with AgentStandIn(*SOLVING) as stand_in:
        yield stand_in


@pytest.fixture
def run(overt_cli, server):
    def command(*flags, output="run"):
        return overt_cli(
            "run", *server.flags, *CONTEXT, "--tasks", "mine", "--output", output, *flags
        )

    return command


def task(name, **parts):
    return write_task(Path("mine", name), **parts)


def summary(folder="run"):
    return overt.Run(folder).summary["tasks"]["mine"]


def asks_for(seen, name):
    return f"This is {name}." in seen.body["messages"][0]["content"]


def test_scripted_replies_solve_a_task_and_all_is_recorded(run, server, overt_cli):
    task("greet"), task("part", test=CHECK.replace("hello", "bye"), solution=None)
    server.script = [reply | {"reasoning_content": "Hm."} for reply in SOLVING]
    flags = "--n_samples", 2, "--temperature", 0.3, "--keep_reasoning", "true"
    assert (result := run(*flags)).code == 0, result.err
    assert [summary()[key] for key in ("pass@1", "pass@2", "samples")] == [0.5, 0.5, 4]
    assert "went to waiting for the model" in result.out
    assert "enable_summarize=true" in result.err
    assert {body["temperature"] for body in server.bodies} == {0.3}
    assert server.bodies[-1]["messages"][1]["reasoning_content"] == "Hm."
    stored = overt.Run("run")
    assert [step.number for step in stored.steps()] == [1, 2, 3] * 4
    assert len(server.bodies) == 12
    record = stored.record.tasks["mine"]
    assert (record.harbor.version, record.harbor.agent_versions) == ("0.26.0", ("2.0.0",))
    setup = record.harbor.problems["greet"]
    lock = json.loads(next(Path("run/harbor/mine").glob("greet*/lock.json")).read_text())
    assert (setup.digest, setup.agent_seconds, setup.cpus) == (lock["task"]["digest"], 300, 1)
    assert setup.enforced["cpus"].startswith("not enforced")
    assert setup.enforced["memory"].startswith("1024 MB")
    assert record.workspaces.images[setup.image].startswith("sha256:")

    assert (run(*flags).code, len(server.bodies)) == (0, 12)
    assert overt.score("run/harbor/mine", output="import").summary["tokens"]["prompt"] == 2400
    assert summary("import")["pass@1"] == summary("import")["trials"]["harbor_mean"]["mean"] == 0.5
    again = overt_cli("run", "--like", "run", "--output", "again", "--base_url", server.url)
    assert "4 of 4 samples identical" in again.out + again.err

    task("greet", agent={"timeout_sec": 5})
    assert "agent_seconds was 300.0, and is 5.0, for greet" in run(*flags, "--n_samples", 3).err


def test_a_real_model_takes_three_steps_through_torch(overt_cli):
    task("greet")
    flags = ("--max_steps", 3, "--max_new_tokens", 12, "--top_k", 5, "--repetition_penalty", 1.1)
    flags += ("--agent_kwargs", '{"enable_summarize": false}', "--tasks", "mine", "--output", "run")
    assert (result := overt_cli("run", "--model", smol_folder(), *flags)).code == 0, result.err
    stored = overt.Run("run")
    steps, settings = list(stored.steps()), stored.record.settings
    assert [0 < step.reply.completion_tokens <= 12 for step in steps] == [True] * 3
    assert steps[0].reply.prompt_tokens < steps[1].reply.prompt_tokens
    assert [settings[name].value for name in ("backend", "top_k", "do_sample")] == [
        "torch",
        5,
        True,
    ]
    assert (summary()["endings"], summary()["pass@1"]) == ({"max_steps": 1}, 0)
    told = stored.record.tasks["mine"].harbor.agent_options["model_info"]
    assert (told["max_input_tokens"], told["max_output_tokens"]) == (8192, 12)


def test_faults_leave_trials_pending_until_the_cause_is_gone(run, server):
    task("good"), task("served"), task("image", environment={"docker_image": "oci:missing"})
    task("verifier", test="true"), task("built", environment={"docker_image": None})
    Path("mine/built/environment/Dockerfile").write_text("FROM scratch\n")
    server.intercept = lambda seen: asks_for(seen, "served") and refusal(500, "down")
    result = run("--max_retries", 0)
    assert (result.code, summary()["pending"], summary()["provisional"]["pass@1"]) == (1, 4, 1)
    faults = {fault["problem_id"]: fault["message"] for fault in summary()["faults"]}
    causes = {"served": "down", "image": "missing", "verifier": "Reward", "built": "a build"}
    assert [cause in faults[name] for name, cause in causes.items()] == [True] * 4
    assert result.err.index("--runtime docker would serve") < result.err.index("Settings")

    server.intercept, _ = lambda seen: None, [task(name) for name in causes]
    asked = len(server.bodies)
    assert (run("--max_retries", 0).code, len(server.bodies) - asked) == (0, 12)
    assert (summary()["pass@1"], len(list(Path("run/harbor/mine").glob("*/")))) == (1, 5)


def test_tasks_that_cannot_pass_or_fail_are_named_once(run, overt_cli):
    task("good"), task("half", test=HALF), task("free", test="echo 1 >/logs/verifier/reward.txt")
    checked = overt_cli("score", "--references", "--tasks", "mine", "--output", "references")
    assert (checked.code, summary("references")["pass@1"]) == (0, 2 / 3)
    assert "Checking" not in (result := run()).err
    failed = {id: why["reason"] for id, why in summary()["failed_references"].items()}
    assert failed == {"half": "reward 0.5", "free": "passes with no work"}
    assert summary()["reward"] == pytest.approx(2.5 / 3)
    assert "style 1" in result.out


def test_a_trial_that_waited_until_its_end_is_graded_and_named(run, server):
    task("greet", agent={"timeout_sec": 3})
    server.intercept = lambda seen: len(seen.body["messages"]) > 1 and time.sleep(6)
    result = run()
    assert (summary()["endings"], summary()["pass@1"]) == ({"time_waiting": 1}, 1)
    assert "--agent_timeout_multiplier" in result.out
    assert summary()["trials"]["waited_seconds"] > 1


def test_an_agent_that_reaches_max_cost_is_graded(run, server):
    task("greet")
    server.script = [typed(WRITE, cost=0.6)]
    assert (result := run("--max_cost", 1, "--prices", '{"input": 1, "output": 1}')).code == 0
    assert (summary()["endings"], summary()["pass@1"]) == ({"max_cost": 1}, 1), result.err
    assert (len(server.bodies), summary()["cost"]) == (2, 1.2)


def test_an_agent_that_ends_its_terminal_has_failed(run, server):
    task("greet")
    server.script = [typed("tmux kill-server", WRITE, seconds=2)]
    assert (result := run()).code == 0, result.err
    assert (summary()["endings"], summary()["pass@1"]) == ({"agent_error": 1}, 0)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_an_ended_run_leaves_no_process_and_resumes(run, server, tmp_path, ending):
    task("first"), task("second")
    with AgentStandIn(typed("sleep 987", seconds=60)) as other:
        hanging = other.generate({"messages": []})
    server.intercept = lambda seen: asks_for(seen, "second") and hanging
    words = [sys.executable, "-m", "overt", "run", *server.flags, *CONTEXT]
    with subprocess.Popen([*words, "--tasks", "mine", "--output", "run"]) as child:
        family = psutil.Process(child.pid).children
        try:
            sleeps = lambda: any(p.name() == "sleep" for p in family(recursive=True))  # noqa: E731
            verdicts = tmp_path / "run/verdicts.jsonl"
            wait_until(
                lambda: verdicts.exists() and verdicts.read_text() and sleeps(), "a trial", 90
            )
            started = family(recursive=True)
        finally:
            child.send_signal(ending)
    wait_until(lambda: not any(map(is_alive, started)), "their end", 60)
    server.intercept, asked = lambda seen: None, len(server.bodies)
    assert (run().code, len(server.bodies) - asked, summary()["pass@1"]) == (0, 3, 1)
    assert len(list(Path("run/harbor/mine").glob("*/"))) == 2


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--agent_kwargs", "{}"], "would assume a million"),
        (["--agent_kwargs", '{"temperature": 0}'], "pass --temperature"),
        (["--agent_kwargs", '{"parser": "xml"}'], "parser"),
        (["--agent", "claude-code", "--agent_kwargs", "{}"], "cannot reach Overt's endpoint"),
        (
            ["--agent=mini-swe-agent", "--agent_kwargs={}", "--runtime=modal"],
            "inside the container",
        ),
    ],
)
def test_an_agent_with_a_hidden_setting_is_refused(run, server, flags, cause):
    task("greet")
    result = run(*flags)
    assert (result.code, cause in result.err, server.bodies) == (2, True, []), result.err


def test_a_dry_run_names_what_cannot_run_and_starts_nothing(run, server):
    task("greet"), task("card", environment={"gpus": 1})
    result = run("--dry_run")
    assert "would generate 2 of 2 samples" in result.out
    assert "card: it needs a GPU" in result.err
    assert ("Checking" in result.err, Path("run").exists(), server.bodies) == (False, False, [])


def test_harbor_reads_the_job_that_a_run_keeps(run):
    task("greet")
    assert run().code == 0
    script = (
        "import pathlib; from harbor.models.job import config, lock, result\n"
        "read = lambda name: pathlib.Path('run/harbor/mine', name).read_text()\n"
        "config.JobConfig.model_validate_json(read('config.json'))\n"
        "print(len(lock.JobLock.model_validate_json(read('lock.json')).trials))\n"
        "print(result.JobResult.model_validate_json(read('result.json')).stats.n_completed_trials)"
    )
    [command], env = harbor_command()
    python = Path(command).with_name("python")
    assert subprocess.check_output([python, "-c", script], env=env, text=True) == "1\n1\n"


def test_a_sweep_and_an_attribution_run_trials(overt_cli, server):
    task("greet")
    shared = dict(zip(("model", "backend", "base_url"), server.flags[1::2], strict=True))
    shared |= {"tasks": "mine", "agent_kwargs": json.loads(CONTEXT[1])}
    runs = [{"name": "A", "timeout": 30}, {"name": "B", "max_steps": 1, "timeout": 40}]
    server.script = [typed("true"), *SOLVING]
    Path("sweep.yaml").write_text(json.dumps(shared | {"runs": runs}))
    assert (result := overt_cli("sweep", "sweep.yaml", "--output", "sweep")).code == 0, result.err
    a, b = sorted(path.parent for path in Path("sweep").glob("*/run.json"))
    assert (summary(a)["pass@1"], summary(b)["pass@1"]) == (1, 0)
    causes = overt.compare(a, b, attribute=True, base_url=server.url).tasks[0].attribution.causes
    assert {c.name: c.scores["pass@1"].difference for c in causes} == {
        "max_steps": -1,
        "timeout": 0,
    }


@pytest.mark.parametrize(
    ("cores", "flags", "at_once", "requests"),
    [
        (3, [], 3, 8),
        (64, [], 8, 8),
        (64, ["--max_requests", 99], 16, 99),
        (3, ["--max_episodes", 20], 20, 20),
    ],
)
def test_no_trial_waits_in_a_queue_by_default(run, monkeypatch, cores, flags, at_once, requests):
    task("greet")
    monkeypatch.setattr("overt.runs.pipeline.workspace_rules.usable_cores", lambda: cores)
    shown = " ".join(run("--dry_run", *flags).err.replace("=", " ").split())
    assert f"max_episodes {at_once} " in shown
    assert f"max_requests {requests} " in shown
