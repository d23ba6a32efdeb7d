"""`--turns` through the command line."""

import json
import re
import shutil
import threading
from dataclasses import replace

import pytest

import overt
from overt.errors import MachineError
from overt.run_record import FailedReference
from overt.runs.pipeline import model_run
from overt.runs.store.journal import Journal
from overt.sandbox.scorer import LocalScorer
from tests.support import stand_ins
from tests.support.scripted import write_model
from tests.support.served import said
from tests.support.turns import HIDDEN, TurningBackend, fenced, learner, write_task


@pytest.fixture
def model(monkeypatch):
    backend = TurningBackend()
    monkeypatch.setattr("overt.models.spec.open_backend", lambda *_: backend)
    return backend


@pytest.fixture
def run(overt_cli, model, tmp_path):
    command = ["run", "--model", write_model(tmp_path / "model"), "--workers", 1]
    command += ["--tasks", write_task(tmp_path / "add.jsonl"), "--chat_template", "{{ messages }}"]

    def run(name, *flags, code=0):
        result = overt_cli(*command, "--chat", "--output", tmp_path / name, *flags)
        assert result.code == code, result.err
        return result

    return run


def summary(folder):
    return next(iter(json.loads((folder / "summary.json").read_text())["tasks"].values()))


def stored(folder):
    """Every line of the run's files without its times, so that one that is stored twice shows."""
    files = {}
    for path in sorted(folder.glob("*.jsonl")):
        files[path.name] = sorted(re.sub(r'seconds": [\d.e-]+', "", path.read_text()).splitlines())
    return files, summary(folder)


def episodes(folder):
    """The same, as `Run` reads it."""
    steps = sorted(overt.Run(folder).steps(), key=lambda step: (step.id, step.number))
    files, totals = stored(folder)
    timeless = [replace(step, verdict=replace(step.verdict, cpu_seconds=0)) for step in steps]
    return timeless, files["completions.jsonl"], files["verdicts.jsonl"], totals


def test_failed_samples_try_again_and_the_first_tries_are_a_plain_runs(run, model, tmp_path):
    model.reasoning = "a private thought"
    result = run("three", "--turns", 3, "--n_samples", 2, "--temperature", 1)
    told, three = summary(tmp_path / "three"), overt.Run(tmp_path / "three")
    assert (told["pass@1_by_turn"], told["pass@1"], told["pending"]) == ([0.25, 0.5, 0.75], 0.75, 0)
    assert (told["tokens"]["prompt"], told["tokens"]["completion"]) == (5 * 18, 4 * 18)
    assert "after turn 2  50.0%" in result.out
    assert sorted(c.turn for c in three.completions()) == [1, 1, 2, 2, 3, 3, 3, 3]
    assert len(list(three.verdicts())) == 8
    assert model.loads == 1

    last = next(
        r for r in model.requests if (r.problem_id, r.turn, r.samples) == ("add/3", 3, (1,))
    )
    one, two, third = (step for step in three.steps() if step.id == ("add", "add/3", 1))
    assert [m.role for m in last.prompt] == ["user", "assistant", "user", "assistant", "user"]
    assert [m.content for m in last.prompt[1::2]] == [one.reply.text, two.reply.text]
    assert (one.messages, last.prompt[2::2]) == ((), two.messages + third.messages)
    assert "assert add(2) == 5" in two.messages[0].content
    assert one.reply.reasoning == model.reasoning
    assert last.prompt[1].reasoning == model.reasoning

    run("one", "--n_samples", 2, "--temperature", 1)
    everything = [step.reply for step in three.steps()]
    firsts = {c.id: c.text for c in everything if c.turn == 1}
    assert firsts == {c.id: c.text for c in overt.Run(tmp_path / "one").completions()}
    assert len({c.text.rpartition("#")[2] for c in everything}) == 18
    assert "pass@1_by_turn" not in summary(tmp_path / "one")
    assert not (tmp_path / "one" / "steps.jsonl").exists()
    plain = overt.Run(tmp_path / "one")
    assert [(step.reply, step.verdict) for step in plain.steps()] == [
        (reply, next(v for v in plain.verdicts() if v.id == reply.id))
        for reply in plain.completions()
    ]


def test_storage_grows_in_line_with_the_turns(run, model, tmp_path):
    def size(turns):
        run(str(turns), "--turns", turns, "--problems", "add/3", "--feedback", "full")
        return sum(path.stat().st_size for path in (tmp_path / str(turns)).glob("*.jsonl"))

    model.reply = lambda problem, turn, draw: fenced("def add(a):\n    return -1")
    assert size(60) < 10 * size(6)


def test_raising_turns_goes_on_and_lowering_is_refused(run, model, tmp_path):
    run("whole", "--turns", 3)
    model.made.clear()
    run("steps", "--generation_only")
    run("steps", "--turns", 2)
    run("steps", "--turns", 3)
    assert len(model.made) == 4 + 3 + 2
    assert episodes(tmp_path / "steps") == episodes(tmp_path / "whole")
    before = stored(tmp_path / "steps")
    assert "holds up to 3 tries" in run("steps", "--turns", 2, code=2).err
    assert "feedback was default" in run("steps", "--turns", 4, "--feedback", "full", code=2).err
    assert stored(tmp_path / "steps") == before


@pytest.mark.slow
def test_a_kill_after_any_write_leaves_a_true_run_that_resumes(run, model, tmp_path, monkeypatch):
    flags, copies = ["--turns", 3, "--problems", "add/1,add/3"], []

    def copying(write):
        def then_copy(journal, *records):
            write(journal, *records)
            copies.append(shutil.copytree(tmp_path / "whole", tmp_path / f"killed-{len(copies)}"))

        return then_copy

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "append", copying(Journal.append))
        patch.setattr(Journal, "replace", copying(Journal.replace))
        run("whole", *flags)
    assert len(copies) >= 15
    replies = len(model.made)
    for copy in copies:
        killed = overt.Run(copy)
        steps, score = list(killed.steps()), killed.summary["tasks"]["add"].get("pass@1")
        is_over = len(steps) == replies and all(step.verdict for step in steps)
        assert score == (0.5 if is_over else None)
        assert len({c.id for c in killed.completions()}) == len(list(killed.completions()))
        for path in copy.glob("*.jsonl"):
            path.write_text(path.read_text() + '{"task": "add", "probl')
        model.made.clear()
        run(copy.name, *flags)
        assert episodes(copy) == episodes(tmp_path / "whole")
        assert len(model.made) == replies - len(steps)


def test_an_interrupted_turn_is_unfinished_and_loses_nothing(run, model, tmp_path):
    model.fail_after = 5
    run("out", "--turns", 2, code=130)
    told = summary(tmp_path / "out")
    assert (told["pending"], told["to_retry"], "pass@1" in told) == (3, 2, False)
    model.fail_after = None
    run("out", "--turns", 2)
    assert (len(model.made), summary(tmp_path / "out")["pass@1_by_turn"]) == (7, [0.25, 0.5])

    before, path = episodes(tmp_path / "out"), tmp_path / "out" / "steps.jsonl"
    path.write_text(path.read_text().partition("\n")[2])
    assert "lacks a step of add/3 sample 0" in run("out", "--turns", 2).err
    assert episodes(tmp_path / "out") == before


def test_a_conversation_that_outgrows_the_context_ends_and_is_said(run, model, tmp_path):
    model.too_long = "a + -2"
    result = run("out", "--turns", 5)
    told = summary(tmp_path / "out")
    assert (told["statuses"], told["outgrown"]) == ({"passed": 2, "context": 2}, 2)
    assert told["pass@1_by_turn"] == [0.25, 0.5, 0.5, 0.5, 0.5]
    assert "2 conversations outgrew the context" in result.out


def test_a_fault_of_the_machine_is_never_fed_back(run, model, tmp_path, monkeypatch):
    submit, with_scorer = LocalScorer.submit, model_run.with_scorer

    def failing(self, program, *rest):
        if str(HIDDEN) not in program.tests:
            raise MachineError("the disk is full", "free it")
        return submit(self, program, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(LocalScorer, "submit", failing)
        assert "the disk is full" in run("out", "--turns", 2, code=1).err
    assert len(model.made) == 4

    def with_a_failed_reference(*arguments):
        record = with_scorer(*arguments)
        failed = {"add/3": FailedReference(reason="needs the network", expected=True)}
        task = record.tasks["add"].model_copy(update={"failed_references": failed})
        return record.model_copy(update={"tasks": {"add": task}})

    monkeypatch.setattr(model_run, "with_scorer", with_a_failed_reference)
    run("out", "--turns", 2)
    retried = [c.problem_id for c in overt.Run(tmp_path / "out").completions() if c.turn == 2]
    assert sorted(retried) == ["add/1", "add/2"]
    assert summary(tmp_path / "out")["pending"] == 0


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--generation_only"], "generation_only runs no test"),
        (["--chat", "false"], "only a conversation can hold feedback"),
        (["--feedback", "livecodebench"], "does not suit add"),
        (["--tasks", "humanevalexplaindescribe-python"], "has no tests"),
    ],
)
def test_what_cannot_work_is_refused_before_the_model_loads(
    overt_cli, model, tmp_path, flags, reason
):
    defaults = {"--chat": "true", "--tasks": write_task(tmp_path / "add.jsonl")}
    flags = [*flags, *(word for pair in defaults.items() if pair[0] not in flags for word in pair)]
    command = ["run", "--model", write_model(tmp_path / "model"), "--output", tmp_path / "out"]
    result = overt_cli(*command, "--turns", 2, *flags)
    assert (result.code, model.loads, (tmp_path / "out").exists()) == (2, 0, False)
    assert reason in result.err


def slow_at_first(problem, turn, draw):
    """Right from the start on problem 1, but by a detour that needs much memory."""
    if (problem, turn) == (1, 1):
        return fenced("def add(a):\n    return a + len([bytes(2**30)])")
    return learner(problem, turn, draw)


def test_scoring_again_and_export_stay_right(run, model, overt_cli, tmp_path):
    model.reply, out, copy = slow_at_first, tmp_path / "out", tmp_path / "copy"
    run("out", "--turns", 2, "--memory_mb", 512)
    assert overt_cli("score", out, "--turns", 3).code == 2
    assert overt_cli("score", out, "--timeout", 20).code == 0
    before = stored(out)
    assert before[1]["pass@1_by_turn"] == [0.25, 0.5]

    refused = overt_cli("score", out, "--memory_mb", 4096)
    assert (refused.code, stored(out)) == (2, before)
    assert "add/1 sample 0 in turn 1" in refused.err
    assert overt_cli("score", out, "--memory_mb", 4096, "--output", copy).code == 0
    assert summary(copy)["pass@1_by_turn"] == [0.5, 0.5]
    assert summary(copy)["tokens"] == before[1]["tokens"]
    assert overt_cli("score", copy, "--memory_mb", 512).code == 0
    assert summary(copy)["pass@1_by_turn"] == [0.25, 0.5]

    exported = overt_cli("export", out, "--format", "evalplus").out.splitlines()
    assert [json.loads(line)["solution"] for line in exported] == [
        v.code for v in sorted(overt.Run(out).verdicts(), key=lambda v: v.id)
    ]


@pytest.mark.slow
def test_attribution_and_repeats_take_the_turns(run, model, overt_cli, tmp_path):
    model.reply = slow_at_first
    run("a", "--memory_mb", 512)
    run("b", "--turns", 3)
    result = overt_cli("compare", tmp_path / "a", tmp_path / "b", "--attribute", "--json")
    causes = json.loads(result.out)["tasks"][0]["attribution"]["causes"]
    moved = {c["name"]: c["scores"]["pass@1"]["difference"] for c in causes}
    assert moved == {"turns": 0.5, "memory_mb": 0.25}

    result = overt_cli("compare", tmp_path / "b", tmp_path / "a", "--attribute", "--json")
    causes = json.loads(result.out)["tasks"][0]["attribution"]["causes"]
    moved = {c["name"]: c["scores"]["pass@1"]["difference"] for c in causes}
    assert moved == {"turns": -0.25, "memory_mb": 0}

    assert overt_cli("run", "--like", tmp_path / "b", "--output", tmp_path / "c").code == 0
    assert stored(tmp_path / "c") == stored(tmp_path / "b")


class Pupil(stand_ins.Parrot):
    """Adds 1 after feedback, and until then gives no answer at all."""

    def write(self, tokens, **sampling):
        told = "Find the mistake" in self.decode(tokens)
        yield from self.encode(fenced("def add(a):\n    return a + 1") if told else "")


@pytest.mark.slow
@pytest.mark.parametrize("backend", stand_ins.CHAT_STAND_INS)
def test_every_server_gets_the_conversation(backend, overt_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(stand_ins, "CONTEXT", 700)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
    with stand_ins.CHAT_STAND_INS[backend](Pupil()) as server:
        result = overt_cli(
            *("run", "--model", stand_ins.MODEL, "--backend", backend, "--base_url", server.url),
            *("--tasks", write_task(tmp_path / "add.jsonl", 2), "--chat", "--turns", 4),
            *("--max_new_tokens", 60, "--system_prompt", "Be brief.", "--output", tmp_path / "out"),
        )
    assert result.code == 0, result.err
    told = summary(tmp_path / "out")
    assert told["pass@1_by_turn"] == [0, 0.5, 0.5, 0.5]
    assert told["outgrown"] == (backend != "anthropic")
    asked = [body for body in server.bodies if "Add 1" in str(body)]
    assert "Your reply held no code" in str(asked[-1]["messages"][-1])
    assert all(message["content"] for body in asked for message in body["messages"])
    assert str(asked[-1]).count("Be brief.") == 1
    if backend != "anthropic":
        seeds = [body.get("options", body)["seed"] for body in asked]
        assert len(set(seeds)) == len(seeds) == 2


def serve(overt_cli, server, tmp_path, *flags):
    return overt_cli(
        *("run", "--model", stand_ins.MODEL, "--backend", "openai", "--base_url", server.url),
        *("--tasks", write_task(tmp_path / "add.jsonl", 2), "--chat", "--feedback", "full"),
        *("--max_new_tokens", 60, "--output", tmp_path / "out", *flags),
    )


def test_a_slow_reply_holds_up_no_other_sample(overt_cli, tmp_path):
    other_is_done, waited = threading.Event(), []

    def answer(seen):
        if "Add 0" in str(seen.body) and not waited:
            waited.append(other_is_done.wait(60))
        if "Add 1" in str(seen.body) and len(seen.body["messages"]) == 7:
            other_is_done.set()
        return said("no code")

    with stand_ins.CHAT_STAND_INS["openai"](Pupil()) as server:
        server.intercept = answer
        assert serve(overt_cli, server, tmp_path, "--turns", 4).code == 0
    assert (waited, len(list(overt.Run(tmp_path / "out").steps()))) == ([True], 8)


def test_a_refused_turn_is_pending_with_its_cause_until_it_is_answered(overt_cli, tmp_path):
    def refuse(seen):
        if "Add 1" in str(seen.body) and len(seen.body["messages"]) == 3:
            return stand_ins.Answer({"error": {"message": "not today"}}, 400)
        return said("no code")

    with stand_ins.CHAT_STAND_INS["openai"](Pupil()) as server:
        server.intercept = refuse
        assert serve(overt_cli, server, tmp_path, "--turns", 3).code == 1
        [(sample, cause)] = overt.Run(tmp_path / "out")._faults().items()
        assert (sample.problem_id, "not today" in cause) == ("add/1", True)
        assert summary(tmp_path / "out")["pending"] == 1
        server.intercept = lambda seen: said("no code")
        assert serve(overt_cli, server, tmp_path, "--turns", 3).code == 0
    assert overt.Run(tmp_path / "out")._faults() == {}


def test_a_reply_that_a_later_one_shows_to_be_reasoning_is_never_fed_back(overt_cli, tmp_path):
    draft, second_turn = fenced("def add(a):\n    return -1"), threading.Event()

    def answer(seen):
        if "Add 0" in str(seen):
            second_turn.wait(60)
            return said("Easy.</think>" + fenced("def add(a):\n    return a"))
        if len(seen.body["messages"]) > 1:
            second_turn.set()
            return said("no code")
        return said(draft, "length")

    with stand_ins.CHAT_STAND_INS["openai"](Pupil()) as server:
        server.intercept = answer
        assert serve(overt_cli, server, tmp_path, "--turns", 2).code == 0
    first, second = (s for s in overt.Run(tmp_path / "out").steps() if s.id.problem_id == "add/1")
    assert (first.reply.text, first.reply.reasoning) == ("", draft)
    assert "Your reply held no code" in second.messages[0].content


def test_keep_reasoning_false_leaves_it_out_of_later_turns(run, model):
    model.reasoning = "a private thought"
    run("out", "--turns", 2, "--keep_reasoning", "false")
    assert any(request.turn == 2 for request in model.requests)
    assert model.reasoning not in str(model.requests)


def without_keep_reasoning(folder):
    record = json.loads((folder / "run.json").read_text())
    del record["settings"]["keep_reasoning"]
    (folder / "run.json").write_text(json.dumps(record))


def test_a_run_with_turns_from_before_keep_reasoning_goes_on_without_it(run, model, tmp_path):
    model.reasoning = "a private thought"
    run("old", "--turns", 2, "--keep_reasoning", "false")
    without_keep_reasoning(tmp_path / "old")
    for turns in (3, 4):
        run("old", "--turns", turns)
    assert model.requests[-1].turn == 4
    assert model.reasoning not in str(model.requests)
    refused = run("old", "--turns", 5, "--keep_reasoning", "true", code=2)
    assert "keep_reasoning was false, and is true" in refused.err


def test_plain_runs_from_before_and_after_keep_reasoning_do_not_differ(run, overt_cli, tmp_path):
    run("old")
    run("new")
    without_keep_reasoning(tmp_path / "old")
    compared = overt_cli("compare", tmp_path / "old", tmp_path / "new")
    assert compared.code == 0
    assert "keep_reasoning" not in compared.out
    run("old")


def test_a_prefill_starts_every_reply(run, model):
    def after_the_fence(problem, turn, draw):
        return learner(problem, turn, draw).removeprefix("```python\n")

    model.reply = after_the_fence
    run("out", "--turns", 2, "--problems", "add/1", "--prefill", "```python\n")
    first, second = (r.prompt for r in model.requests)
    assert (second[0], second[-1]) == first
    assert second[1].content.startswith("```python\ndef add(a):")
