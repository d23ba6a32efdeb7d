"""Of a repeated flag the last value wins, and a warning says so if the values differ."""

import argparse
import importlib

import pytest

from overt.cli.main import COMMANDS
from overt.cli.parser import Parser
from tests.support.scripted import write_model
from tests.support.stored_runs import stored_run


def parser_of(command):
    parser = Parser(prog=f"overt {command}")
    importlib.import_module(f"overt.cli.{command.replace(' ', '.')}").add_arguments(parser)
    return parser


@pytest.fixture
def warnings(caplog):
    def parse(command, *words):
        caplog.clear()
        parser_of(command).parse(words)
        return caplog.messages

    return parse


def test_the_last_model_is_used_and_the_other_is_named(overt_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "B", top_k=7)
    result = overt_cli("config", "show", "--model", "A", "--model", "B")
    assert (result.code, "top_k" in result.out) == (0, True)
    assert result.err == (
        'warning: --model is given more than once, and the last one wins: "B", not "A"\n'
    )


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_that_takes_one_value_warns(command, caplog):
    parser = parser_of(command)
    needed = [
        word
        for action in parser._actions
        if action.required
        for word in (*action.option_strings[:1], next(iter(action.choices or "x")))
    ]
    single = [
        action
        for action in parser._actions
        if action.option_strings
        and action.nargs != 0
        and not isinstance(action, argparse._AppendAction)
    ]
    for action in single:
        flag, (a, b, *_) = action.option_strings[0], action.choices or "01"
        caplog.clear()
        parser.parse([*needed, flag, a, f"--{flag[2:].replace('_', '-')}={b}"])
        assert [message.split()[0] for message in caplog.messages] == [flag]
    assert single or command in ("doctor", "env build", "env list", "env prune")


@pytest.mark.parametrize(
    ("command", "flags", "said"),
    [
        ("run", "--chat --chat false", "false, not true"),
        ("run", "--prefix 0.2 --prefix 0.20", '"0.20", not "0.2"'),
        ("run", "--seed 1 --seed 2 --seed 3 --seed 1", "1, not 2 or 3"),
        ("bigcode", "--temp 0.1 --temperature 0.3", "0.3, not 0.1"),
        ("bigcode", "--do_sample --no_do_sample", "--do_sample or --no_do_sample"),
        ("bigcode", "--tasks humaneval --tasks mbpp", '"mbpp", not "humaneval"'),
    ],
)
def test_different_values_get_one_warning(warnings, command, flags, said):
    (warning,) = warnings(command, *flags.split())
    assert said in warning


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("run", "--model a --model=a --output x --output x/"),
        ("run", "--temperature 0.2 --temperature 0.20 --temperature .2 --top_p 1 --top-p 1.0"),
        ("run", "--chat --chat yes --chat=True"),
        ("run", '--automodel_kwargs {"a":1,"b":2} --automodel_kwargs {"b":2,"a":1}'),
        ("run", "--tasks a --tasks b --stop_strings a --stop_strings b"),
        ("config show", "--json --json"),
        ("bigcode", "--do_sample f --no_do_sample --temp 0.2 --temperature 0.20"),
    ],
)
def test_equal_values_and_lists_are_silent(warnings, command, flags):
    assert warnings(command, *flags.split()) == []


@pytest.mark.parametrize(
    ("flag", "secret", "other"),
    [
        ("--automodel_kwargs", '{"headers": {"X-Auth": "hunter2"}}', "{}"),
        ("--base_url", "http://me:hunter2@127.0.0.1", "http://127.0.0.1"),
        ("--base_url", "127.0.0.1/?key=hunter2", "127.0.0.1"),
        ("--api_key_env", "hunter2", "MY_KEY"),
        ("--scheduler", "me:hunter2@127.0.0.1", "127.0.0.1"),
    ],
)
def test_a_secret_is_never_printed(warnings, flag, secret, other):
    for first, last in ((secret, other), (other, secret)):
        (warning,) = warnings("run", flag, first, flag, last)
        assert flag in warning and "hunter2" not in warning


def test_broken_json_is_reported_without_its_text(overt_cli):
    result = overt_cli("run", "--automodel_kwargs", '{"token": "hunter2",}')
    assert (result.code, "line 1" in result.err, "hunter2" in result.err) == (2, True, False)


def test_a_data_dir_that_a_table_does_not_need_gets_a_warning(overt_cli, tmp_path):
    run = stored_run(tmp_path / "run", ["p"])
    result = overt_cli("export", run.path, "--format", "csv", "--data_dir", tmp_path)
    assert (result.code, "--data_dir is ignored" in result.err) == (0, True)


def test_a_subfolder_that_no_model_takes_is_refused(overt_cli):
    result = overt_cli("config", "diff", "greedy", "bigcode", "--subfolder", "x")
    assert (result.code, "--subfolder is for a model" in result.err) == (2, True)
