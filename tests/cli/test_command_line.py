import json
import os
import re
import subprocess
import sys

import pytest

from overt.cli.main import COMMANDS
from overt.settings.groups import declared
from tests.support.scripted import write_model, write_task


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model", temperature=0.7, do_sample=True)


@pytest.fixture
def shown(overt_cli, model):
    def settings(*flags):
        result = overt_cli("config", "show", *flags, model, "--json")
        assert result.code == 0, result.err
        return json.loads(result.out)["settings"]

    return settings


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(overt_cli, command):
    result = overt_cli(*command.split(), "--help")
    assert (result.code, result.out.split()[:2]) == (0, ["usage:", "overt"])
    assert command in overt_cli("--help").out


def test_every_setting_is_a_flag_of_run(overt_cli):
    flags = set(overt_cli("run", "--help-all").out.split())
    assert [name for name in declared() if f"--{name}" not in flags] == []


def test_a_flag_that_was_not_typed_is_unset(shown):
    settings = shown("--top_k", "0")
    assert (settings["temperature"]["value"], settings["temperature"]["source"]) == (0.7, "model")
    assert (settings["top_k"]["source"], settings["top_p"]["source"]) == ("argument", "default")


@pytest.mark.parametrize(
    ("flags", "name", "value"),
    [
        (["--max-new-tokens=9"], "max_new_tokens", 9),
        (["--temperature", ".5"], "temperature", 0.5),
        (["--length_penalty", "-1.5"], "length_penalty", -1.5),
        (["--chat"], "chat", True),
        (["--clean-up-tokenization-spaces"], "clean_up_tokenization_spaces", True),
        (["--do_sample", "False"], "do_sample", False),
        (["--do_sample=false"], "do_sample", False),
        (["--early_stopping", "never"], "early_stopping", "never"),
        (["--precision", "bf16"], "precision", "bfloat16"),
        (["--eos_token_id", "2,7"], "eos_token_id", [2, 7]),
        (["--eos_token_id", "[2, 7]"], "eos_token_id", [2, 7]),
        (["--stop_strings", "a,b", "--stop_strings", "[END]"], "stop_strings", ["a,b", "[END]"]),
        (["--stop_strings", '["\\ndef"]'], "stop_strings", ["\ndef"]),
        (["--stop_strings", "[]", "--tasks", "humaneval"], "stop_strings", []),
        (["--sequence_bias", "[[[5], -2]]"], "sequence_bias", [[[5], -2.0]]),
        (["--automodel_kwargs", '{"a": {"b": 1}}'], "automodel_kwargs", {"a": {"b": 1}}),
        (["--prefix", "12"], "prefix", "12"),
    ],
)
def test_flags_as_people_type_them(shown, flags, name, value):
    entry = shown(*flags)[name]
    assert (entry["value"], entry["source"]) == (value, "argument")


def test_config_show_puts_the_task_between_the_model_and_the_chosen_config(shown):
    assert shown("--tasks", "humaneval")["max_new_tokens"]["source"] == "task"
    settings = shown("--tasks", "humaneval", "--generation_config", "bigcode")
    assert (settings["max_length"]["value"], settings["max_new_tokens"]["value"]) == (512, None)
    assert shown("--generation_config", "none")["temperature"]["source"] == "default"


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["rnu"], "did you mean overt run?"),
        (["run", "--temp", "0.2"], "did you mean --temperature?"),
        (["run", "--tasks", "starter"], "no model was given"),
        (["run", "--model", "{model}"], "no task was given"),
        (["run", "--model", "{model}", "--tasks", "humanevl"], "humaneval"),
        (["run", "--model", "./no/such/folder", "--tasks", "starter"], "no/such/folder"),
        (["config", "show", "{model}", "--top_p", "7"], "top_p is 7"),
        (["config", "show", "{model}", "--top_p"], "expected one argument"),
        (["config", "show", "{model}", "--chat=maybe"], "true or false"),
        (["config", "show", "{model}", "--automodel_kwargs", "[1]"], "a JSON object"),
        (["config", "show", "{model}", "--automodel_kwargs", "{{'a': 1}}"], "--automodel_kwargs"),
        (["config", "show", "{model}", "extra"], "'extra' was not expected"),
    ],
)
def test_bad_input_gets_its_cause_a_fix_and_exit_code_2(overt_cli, model, words, named):
    result = overt_cli(*(word.format(model=model) for word in words))
    assert (result.code, result.out) == (2, "")
    assert named in result.err
    assert "fix:" in result.err
    assert "Traceback" not in result.err


@pytest.mark.parametrize(("failure", "code"), [(KeyboardInterrupt(), 130), (RuntimeError("x"), 1)])
def test_only_debug_shows_a_traceback(overt_cli, model, scripted, failure, code):
    scripted.fail_after, scripted.failure = 0, failure
    result = overt_cli("generate", "--model", model, "a")
    assert (result.code, "Traceback" in result.err) == (code, False)
    assert "Traceback" in overt_cli("generate", "--model", model, "a", "--debug").err


def test_run_prints_settings_and_progress_on_stderr_and_the_score_on_stdout(
    overt_cli, model, scripted, tmp_path
):
    task = write_task(tmp_path / "add.jsonl", problems=4)
    result = overt_cli("run", "--model", model, "--tasks", task, "--output", tmp_path / "run")
    assert result.code == 0
    assert "model (generation_config.json)" in result.err
    assert "generating 4/4" in result.err
    assert "2 of 4" in result.out
    assert "temperature" not in result.out


def test_generate_reads_stdin_and_prints_only_the_text(overt_cli, model, scripted):
    result = overt_cli("generate", "--model", model, "--temperature", "0", stdin="\ufeffdef f(\n")
    assert [request.prompt for request in scripted.requests] == ["def f(\n"]
    assert result.out == "\n    return a + 0\n\n"
    assert "temperature 0 means greedy" in result.err
    lines = overt_cli("generate", "--model", model, "--n_samples", "2", "--json", "a").out
    assert [json.loads(line)["sample"] for line in lines.splitlines()] == [0, 1]


@pytest.mark.parametrize("command", ["config show {model} --tasks humaneval", "score {references}"])
def test_showing_and_scoring_import_no_framework(model, tmp_path, command):
    references = f"--references --tasks starter --limit 1 --output {tmp_path / 'run'}"
    words = command.format(model=model, references=references).split()
    code = (
        f"import sys; from overt.cli.main import main; assert main({words}) == 0\n"
        "print(sorted({'torch', 'transformers', 'keras', 'distributed'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[]"


def test_text_that_stdout_cannot_encode_is_escaped(model):
    command = [sys.executable, "-m", "overt", "config", "show", model, "--prefix", "é"]
    env = {**os.environ, "PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert re.search(r'prefix +"\\(xe9|u00e9)"', done.stdout)
