"""What scripts and CI rely on: JSON, silence, exit codes, and the score of an unfinished run."""

import json

import pytest

import overt
from tests.support.scripted import write_model, write_task
from tests.support.stored_runs import stored_run

HINT = "looks like a chat model"


@pytest.fixture
def task(tmp_path):
    return write_task(tmp_path / "add.jsonl", problems=4)


@pytest.fixture
def run(overt_cli, scripted, task, tmp_path):
    command = ("run", "--model", write_model(tmp_path / "model"), "--tasks", task)
    return lambda *flags: overt_cli(*command, "--output", tmp_path / "a", *flags)


def test_json_is_the_summary_and_all_of_stdout(overt_cli, run, tmp_path):
    first = run("--json")
    scored = overt_cli("score", tmp_path / "a", "--json")
    again = overt_cli("run", "--like", tmp_path / "a", "--output", tmp_path / "b", "--json")
    for result in (first, scored, again):
        assert json.loads(result.out) == overt.Run(tmp_path / "a").summary
    assert "4 of 4 samples identical" in again.err


def test_a_quiet_run_prints_only_warnings_and_the_result(run):
    result = run("--quiet", "--n_samples", 2)
    assert "50.0%" in result.out
    assert [line[:27] for line in result.err.splitlines()] == ["warning: decoding is greedy"]
    assert "Settings" in run("--n_samples", 2).err


def test_a_quiet_command_still_names_a_folder_that_it_chose(overt_cli, monkeypatch, task):
    monkeypatch.chdir(task.parent)
    [line] = overt_cli("score", "--references", "--tasks", task, "--quiet").err.splitlines()
    assert line.startswith("Stored in runs/")


def test_a_quiet_run_that_fails_names_its_folder(overt_cli, monkeypatch, scripted, task):
    monkeypatch.chdir(task.parent)
    scripted.fail_after, scripted.failure = 1, overt.MachineError("the card is gone")
    result = overt_cli("run", "--model", write_model(task.parent / "m"), "--tasks", task, "--quiet")
    assert result.code == 1 and result.err.startswith("Stored in runs/")


def test_a_fault_comes_with_the_provisional_score(run, scripted):
    assert run("--limit", 3).code == 0
    scripted.fail_after, scripted.failure = 0, overt.MachineError("the card is gone")
    text, data = run(), run("--json")
    assert (text.code, data.code) == (1, 1) and "error: the card is gone" in text.err
    assert "66.7%" in text.out and "provisional: 3 of 4 samples" in text.out
    summary = json.loads(data.out)["tasks"]["add"]
    assert "pass@1" not in summary and summary["provisional"]["pass@1"] == pytest.approx(2 / 3)
    refused = run("--json", "--seed", 5, "--temperature", 1)
    assert (refused.code, refused.out) == (2, "")


@pytest.mark.parametrize(
    ("outcomes", "code"),
    [("f" * 10 + "p" * 10, 0), ("p" * 20, 0), ("f" * 12 + "p" * 8, 0), ("f" * 20, 3)],
)
def test_only_a_significant_loss_is_a_regression(overt_cli, tmp_path, outcomes, code):
    a, b = stored_run(tmp_path / "a", "f" * 10 + "p" * 10), stored_run(tmp_path / "b", outcomes)
    page = tmp_path / "page.html"
    result = overt_cli(
        "compare", a.path, b.path, "--fail_on_regression", "--json", "--report", page
    )
    assert (result.code, "toy (-50.0 points)" in result.err) == (code, code == 3)
    assert json.loads(result.out)["tasks"] and page.exists()
    assert overt_cli("compare", a.path, b.path).code == 0


def test_an_unfinished_run_does_not_pass_the_gate(overt_cli, tmp_path):
    a, b = stored_run(tmp_path / "a", "p" * 20), stored_run(tmp_path / "b", "p" + "-" * 19)
    result = overt_cli("compare", a.path, b.path, "--fail_on_regression")
    assert result.code == 2 and "no final score" in result.err


def test_a_line_says_that_the_model_loads_only_if_it_does(run, tmp_path):
    first = run("--limit", 1).err
    assert f"Loading {tmp_path / 'model'}." in first and "1/1" not in first
    assert "Loading" not in run("--limit", 1).err


@pytest.mark.parametrize(
    ("end_token", "flags", "is_hinted"),
    [(2, [], True), (2, ["--chat"], False), (2, ["--chat", "false"], False), (0, [], False)],
)
def test_a_model_that_stops_at_a_turns_end_gets_a_hint(run, tmp_path, end_token, flags, is_hinted):
    tokens = {"0": {"content": "<|endoftext|>"}, "2": {"content": "<|im_end|>"}}
    config = {
        "chat_template": "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}",
        "added_tokens_decoder": tokens,
        "eos_token": tokens[str(end_token)],
    }
    model = write_model(tmp_path / "model", eos_token_id=end_token)
    (model / "tokenizer_config.json").write_text(json.dumps(config))
    result = run("--generation_only", *flags)
    assert (result.code, HINT in result.err) == (0, is_hinted)


def test_the_help_gives_the_default_budget_only_where_no_task_replaces_it(overt_cli):
    assert "256" not in overt_cli("run", "--help").out
    assert "(default: 256)" in " ".join(overt_cli("generate", "--help-all").out.split())


def test_a_sweeps_json_has_no_score_for_an_unfinished_cell(overt_cli, scripted, task, tmp_path):
    model, grid = write_model(tmp_path / "model"), tmp_path / "grid.json"
    (model / "pytorch_model.bin").touch()
    grid.write_text(json.dumps({"model": str(model), "grid": {"limit": [1, 4]}}))
    scripted.fail_after, scripted.failure = 3, overt.MachineError("the card is gone")
    result = overt_cli("sweep", grid, "--tasks", task, "--output", tmp_path / "a", "--json")
    values = [score["value"] for score in json.loads(result.out)["scores"]]
    assert (result.code, values) == (1, [1, None])
