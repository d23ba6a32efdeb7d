"""A higher `--max_new_tokens` and a lower `--n_samples` in a folder that holds samples."""

import json
import shutil
import string

import pytest

import overt
from overt.runs.store.journal import Journal
from tests.support import stand_ins
from tests.support.scripted import write_model, write_task
from tests.support.served import Runner, said
from tests.support.tiny_models import tiny_llama

pytestmark = pytest.mark.slow


def texts(folder):
    return {c.id: (c.text, c.finish_reason) for c in overt.Run(folder).completions()}


def totals(folder):
    return overt.Run(folder).summary["tasks"]["add"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_llama(tmp_path_factory.mktemp("model"))


@pytest.fixture
def run(overt_cli, tiny, tmp_path):
    command = ["run", "--model", tiny, "--tasks", write_task(tmp_path / "add.jsonl", 2)]
    command += [
        "--n_samples",
        6,
        "--temperature",
        1,
        "--stop_strings",
        json.dumps(list(string.ascii_lowercase)),
    ]

    def run(name, *flags, code=0):
        result = overt_cli(*command, "--output", tmp_path / name, *flags)
        assert result.code == code, result.err
        return result

    return run


@pytest.mark.parametrize(
    "turns",
    [
        [],
        [
            "--turns",
            2,
            "--chat",
            "--chat_template",
            "{{ messages[-1].content }}{{ messages[:-1] }}",
        ],
    ],
)
def test_only_the_samples_that_were_cut_off_go_on_and_equal_an_unbroken_runs(
    run, tmp_path, monkeypatch, turns
):
    def replies(name):
        return {step.reply for step in overt.Run(tmp_path / name).steps()}

    run("whole", "--max_new_tokens", 12, *turns)
    run("raised", "--max_new_tokens", 4, *turns)
    kept, made = replies("raised") & replies("whole"), []
    append = Journal.append
    monkeypatch.setattr(Journal, "append", lambda j, line: made.append(line) or append(j, line))
    result = run("raised", "--max_new_tokens", 12, *turns)

    assert replies("raised") == replies("whole")
    assert totals(tmp_path / "raised") == totals(tmp_path / "whole")
    assert "drawn anew" not in result.out
    written = {
        getattr(line, "reply", line) for line in made if hasattr(line, "reply" if turns else "text")
    }
    assert 0 < len(kept) < len(replies("whole"))
    assert written - {None} == replies("whole") - kept


def test_a_kill_while_the_budget_is_raised_loses_nothing(run, tmp_path, monkeypatch):
    flags, copies = ["--generation_only", "--limit", 1], []

    def copying(write):
        def then_copy(journal, *records):
            write(journal, *records)
            copies.append(shutil.copytree(tmp_path / "out", tmp_path / f"killed-{len(copies)}"))

        return then_copy

    run("out", "--max_new_tokens", 4, *flags)
    short = texts(tmp_path / "out")
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "append", copying(Journal.append))
        patch.setattr(Journal, "replace", copying(Journal.replace))
        run("out", "--max_new_tokens", 12, *flags)
    assert len(copies) > 5
    for copy in copies:
        if overt.Run(copy).record.budget_of("add") == 4:
            assert texts(copy) == short
        run(copy.name, "--max_new_tokens", 12, *flags)
        assert texts(copy) == texts(tmp_path / "out")


@pytest.mark.parametrize(
    "flags",
    [["--max_new_tokens", 3], [], ["--max_new_tokens", 8, "--forced_eos_token_id", 2]],
    ids=["lower", "not typed", "forced end"],
)
def test_any_other_change_of_the_budget_is_refused(run, flags):
    run("out", "--max_new_tokens", 4, "--generation_only", *flags[2:])
    assert "max_new_tokens was 4" in run("out", "--generation_only", *flags, code=2).err


@pytest.mark.parametrize(("longer", "redrawn"), [("one two three", None), ("none", 3)])
def test_a_server_that_draws_anew_is_said_to(overt_cli, tmp_path, longer, redrawn):
    def answer(seen):
        return said("one tw", "length") if seen.body["max_tokens"] == 64 else said(longer)

    with stand_ins.CHAT_STAND_INS["openai"](stand_ins.Parrot()) as server:
        server.intercept, run = answer, Runner(overt_cli, tmp_path, server.url)
        run()
        result = run("--max_new_tokens", 128)
    assert (result.code, [row["text"] for row in run.samples]) == (0, [longer] * 3)
    assert totals(run.folder).get("redrawn") == redrawn
    assert ("favours short replies" in " ".join(result.out.split())) == bool(redrawn)
    copy = overt_cli("score", run.folder, "--output", tmp_path / "copy")
    assert overt_cli("score", run.folder).code == copy.code == 0
    for shown in (copy.err, overt_cli("table", run.folder).out):
        assert ("favours short replies" in " ".join(shown.split())) == bool(redrawn)


def test_a_budget_that_the_server_refuses_can_be_taken_back(overt_cli, tmp_path):
    def answer(seen):
        if seen.body["max_tokens"] > 100:
            return stand_ins.Answer({"error": {"message": "max_tokens must be at most 100"}}, 400)
        return said("one tw", "length")

    with stand_ins.CHAT_STAND_INS["openai"](stand_ins.Parrot()) as server:
        server.intercept, run = answer, Runner(overt_cli, tmp_path, server.url)
        run()
        before = texts(run.folder)
        assert run("--max_new_tokens", 9000).code == 2
        server.intercept = lambda seen: pytest.fail("every reply is stored")
        assert run().code == 0
    assert (texts(run.folder), len(run.samples), totals(run.folder)["pending"]) == (before, 3, 0)


def test_a_mistyped_n_samples_can_be_taken_back(overt_cli, scripted, tmp_path):
    out, task = tmp_path / "out", write_task(tmp_path / "add.jsonl", 2)
    command = ["run", "--model", write_model(tmp_path / "model"), "--tasks", task]
    command += ["--temperature", 1, "--output", out]
    overt_cli(*command, "--n_samples", 4)
    before = texts(out), totals(out)
    scripted.fail_after = 5
    assert overt_cli(*command, "--n_samples", 400).code == 130
    assert overt_cli(*command, "--n_samples", 4).code == 0
    assert (texts(out), totals(out), len(list(overt.Run(out).verdicts()))) == (*before, 8)
    assert len(overt_cli("export", out, "--format", "evalplus").out.splitlines()) == 8

    forgotten = overt_cli(*command)
    assert (forgotten.code, "pass --n_samples 4" in forgotten.err) == (2, True)
    scripted.fail_after = None
    assert overt_cli(*command, "--n_samples", 9).code == 0
    assert len(scripted.made) == len(set(scripted.made)) == totals(out)["scored"] == 18
