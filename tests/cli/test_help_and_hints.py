"""The command line is short to read: its help, its suggestions and its table of settings."""

import importlib
import json
import re
import shlex
from functools import partial

import pytest

import overt
from overt.cli.main import COMMANDS
from overt.cli.parser import Parser
from overt.errors import suggestions
from overt.tasks.registry import task_names
from tests.support.scripted import write_model, write_task


@pytest.mark.parametrize("command", COMMANDS)
def test_the_help_is_short_and_its_examples_parse(overt_cli, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    short, whole = (overt_cli(*command.split(), flag).out for flag in ("--help", "--help_all"))
    assert len(short.splitlines()) < 50
    assert "--debug" in whole
    assert short == whole or "--help-all" in short
    parser = Parser()
    importlib.import_module(f"overt.cli.{command.replace(' ', '.')}").add_arguments(parser)
    examples = re.findall(rf"^  overt {command}\b([^<\n]*)", short, re.M)
    assert examples
    for example in examples:
        parser.parse(shlex.split(example))


def test_help_is_a_command_too_and_the_usage_marks_what_is_optional(overt_cli):
    assert overt_cli("help", "config", "diff").out.startswith("usage: overt config diff A [B] ")
    assert overt_cli("help").out == overt_cli("--help").out


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("generate --prefill", "--prefill is for overt run; see overt generate --help-all"),
        ("generate --prefil", "--prefill is for overt run; see overt generate --help-all"),
        ("tasks --problems", "did you mean --problem?"),
        ("run --prefil", "did you mean --prefill?"),
        ("run --max-tokens", "did you mean --max_new_tokens?"),
        ("run --n", "did you mean --n_samples?"),
        ("run --output_dir", "did you mean --output?"),
        ("run --generate_config", "did you mean --generation_config?"),
        ("run --budget", "did you mean --thinking_budget?"),
        ("run --beams", "did you mean --num_beams?"),
        ("run --cutoff", "did you mean --epsilon_cutoff or --eta_cutoff?"),
        *((f"run --{flag}", "see overt run --help-all") for flag in ("top_n", "max_p", "resume")),
        ("run --problems 3 7", "repeat the flag for each item: --problems 3 --problems 7"),
        ("run --tasks a b", "repeat the flag for each item: --tasks a --tasks b"),
        (
            "tasks livecodebench-repair",
            "pass --protocol livecodebench-repair with one of: livecodebench, livecodebench-public",
        ),
        ("diff", "did you mean overt config diff?"),
        ("train", "overt --help lists the commands"),
    ],
)
def test_a_hint_names_what_was_meant_or_nothing(overt_cli, line, hint):
    assert overt_cli(*line.split()).err.split("fix:")[1].strip() == hint


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("HumanEval+", ["humanevalplus"]),
        ("human-eval", ["humaneval"]),
        ("mbpp_plus", ["mbppplus"]),
        ("cruxeval", ["cruxeval-input", "cruxeval-output"]),
        *((name, []) for name in ("multiple-kt", "multiple-swift", "humaneval-x", "mbxp-js")),
        ("humanevalfixtests-c", ["humanevalfixtests-cpp"]),
    ],
)
def test_another_benchmark_is_not_offered(typed, meant):
    assert suggestions(typed, task_names()) == meant


def test_a_keyword_is_not_offered_a_setting_that_only_looks_alike():
    with pytest.raises(overt.ConfigError) as refusal:
        overt.GenerationConfig(prefill="a", max_tokens=1)
    assert re.findall(r"did you mean (\w+)", str(refusal.value)) == ["max_new_tokens"]


def test_the_table_shows_every_value_once_and_those_in_force_first(overt_cli, tmp_path):
    model = write_model(tmp_path / "model", temperature=0.7)
    command = ("config", "show", model, "--tasks", "humaneval", "--limit", 3)
    text = overt_cli(*command).out.partition("Settings\n")[2]
    names = [a or b for a, b in re.findall(r"^  (\w+)  | (\w+)=", text, re.M)]
    assert sorted(names) == sorted(json.loads(overt_cli(*command, "--json").out)["settings"])
    order = ["limit", "max_new_tokens", "precision", "temperature", "num_beams"]
    assert [name for name in names if name in order] == order
    assert text.index("seed=0") < text.index("without effect") < text.index("max_requests=")


def test_a_runs_record_stands_for_its_folder(overt_cli, scripted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = write_task(tmp_path / "add.jsonl", 1)
    overt.evaluate(write_model(tmp_path / "model"), task, output="a", generation_only=True)
    like = ("run", "--generation_only", "--like")
    assert "1 of 1 sample identical" in overt_cli(*like, "a/run.json").out
    (tmp_path / "a/run.json").rename("run.json")
    assert "holds no sample to compare" in overt_cli(*like, "run.json").out
    (tmp_path / "run.json").rename("paper.json")
    assert "named run.json" in overt_cli(*like, "paper.json").err


def test_python_names_the_way_to_choose_a_generation_config(scripted, tmp_path):
    folder = write_model(tmp_path / "model")
    model, config = overt.Model.from_pretrained(folder), {"top_k": 3}
    for call in (
        partial(overt.Model.from_pretrained, folder),
        partial(overt.evaluate, folder, "starter"),
        partial(overt.evaluate, model, "starter"),
        partial(model.generate, "a"),
    ):
        with pytest.raises(overt.ConfigError, match=r"did you mean generation_config\?"):
            call(generate_config=config)
    with pytest.raises(AttributeError, match="pass generation_config= to generate"):
        model.generation_config = overt.GenerationConfig(**config)
    with pytest.raises(ValueError, match="pass top_k to generate"):
        model.generation_config.top_k = 3


def test_a_series_of_runs_shows_the_defaults_once(overt_cli, scripted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (write_model(tmp_path / "model") / "pytorch_model.bin").write_text("weights")
    write_task(tmp_path / "add.jsonl", 1)
    grid = {"model": "model", "tasks": "add.jsonl", "grid": {"max_new_tokens": [5, 6, 7]}}
    (tmp_path / "grid.json").write_text(json.dumps(grid))
    told = overt_cli("sweep", "grid.json", "--generation_only", "--output", "grid").err
    assert (told.count("num_beams=1"), told.count("as shown in full above")) == (1, 2)
    assert re.findall(r"^  max_new_tokens +(\d)", told, re.M) == ["5", "6", "7"]
