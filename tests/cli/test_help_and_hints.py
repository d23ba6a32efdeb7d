"""The command line is short to read: its help, its suggestions and its table of settings."""

import importlib
import json
import re
import shlex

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
    for example in re.findall(rf"^  overt {command} ([^<\n]*)", short, re.M):
        parser.parse(shlex.split(example))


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
    order = ["limit", "max_new_tokens", "temperature", "precision", "num_beams"]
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
