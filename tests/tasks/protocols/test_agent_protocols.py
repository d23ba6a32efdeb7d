"""The protocols for agents as layers of settings, and what they make a run send."""

import json

import pytest

from overt.settings.agent import AgentSettings
from overt.settings.base import declarations
from overt.tasks.protocols.protocol import load_protocol
from tests.support.agents import AgentStandIn, bash
from tests.support.instances import FIX, SUBMIT, write_instances
from tests.support.scripted import write_model
from tests.support.stand_ins import refusal

AGENTS = ["mini-swe-agent", "mini-swe-agent-text", "mini-swe-agent-1"]
OF_THE_MODEL = {"temperature": 0.6, "top_k": 20, "repetition_penalty": 1.1}


@pytest.fixture
def show(overt_cli, tmp_path):
    """Run `config show` on a model whose file has sampling values, but does not turn it on."""
    write_model(tmp_path / "model")
    (tmp_path / "model/generation_config.json").write_text(json.dumps(OF_THE_MODEL))

    def command(*flags, tasks="swebench-lite", file=None):
        if file:
            (tmp_path / "own.yaml").write_text(file)
            flags = [*flags, "--protocol", tmp_path / "own.yaml"]
        return overt_cli("config", "show", tmp_path / "model", "--tasks", tasks, "--json", *flags)

    return command


def values(result):
    assert result.code == 0, result.err
    return {name: entry["value"] for name, entry in json.loads(result.out)["settings"].items()}


@pytest.mark.parametrize("name", AGENTS)
def test_each_states_every_setting_of_the_episode(name):
    stated = load_protocol(name).layer(None, True).values
    assert declarations(AgentSettings).keys() - stated.keys() == {"git_history", "max_episodes"}


def test_the_default_is_version_2_which_samples_with_the_models_values(show):
    default, named = values(show()), values(show("--protocol", "mini-swe-agent"))
    assert default == named | {"protocol": None}
    assert default.items() >= (OF_THE_MODEL | {"do_sample": True, "chat": True}).items()
    assert (default["max_new_tokens"], default["command_fence"]) == (8192, None)


def test_version_1_is_greedy_and_leaves_nothing_of_the_default(show):
    result = show("--protocol", "mini-swe-agent-1")
    first = values(result)
    assert (first["do_sample"], first["repetition_penalty"]) == (False, 1)
    assert first["max_malformed"] is None and "BASH_ENV" not in first["shell_env"]
    assert "patch.txt" not in result.out


@pytest.mark.parametrize("file", ["temperature: 0", "protocol: mini-swe-agent\ntemperature: 0"])
def test_a_file_may_make_version_2_greedy(show, file):
    own = values(show(file=file))
    assert (own["do_sample"], own["max_malformed"]) == (False, 3)


@pytest.mark.parametrize(
    ("file", "tasks"),
    [
        ("protocol: mini-swe-agent", "humaneval"),
        ("protocol: mini-swe-agent\ntasks: '*'", "humaneval"),
        ("protocol: evalplus", "swebench-lite"),
        ("protocol: evalplus\ntasks: '*'", "swebench-lite"),
    ],
)
def test_a_published_protocol_suits_only_its_kind_of_task(show, file, tasks):
    result = show(file=file, tasks=tasks)
    assert result.code and "does not suit" in result.err


def test_a_users_own_instances_take_the_protocols_for_agents_alone(show, tmp_path):
    tasks = write_instances(tmp_path, "toy")
    assert values(show("--protocol", "mini-swe-agent-1", tasks=tasks))["command_fence"] == "bash"
    assert "does not suit" in show("--protocol", "evalplus", tasks=tasks).err


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("observation_template", "{{ output", "is not valid Jinja"),
        ("observation_template", "{{ outptu }}", "did you mean output?"),
        ("observation_template", "{{ output.__class__.__mro__ }}", "unsafe"),
        ("malformed_template", "{{ error * 10**7 }}", "more than the limit"),
        ("shell", "bash -c", "give each word apart"),
        ("submit_lines", " DONE", "no white space"),
        ("shell_env", '{"A=B": "C"}', "cannot be a variable"),
    ],
)
def test_a_wrong_value_is_refused_before_any_run(show, flag, value, cause):
    result = show(f"--{flag}", value)
    assert result.code and flag in result.err and cause in result.err


def test_a_model_that_takes_no_temperature_runs_and_the_table_stays_short(overt_cli, tmp_path):
    crlf = r"printf 'a\r\n' > dos.txt; git add dos.txt; printf 'b\r\n' > dos.txt"
    with AgentStandIn(bash(FIX, crlf, "echo \ud800", content="\ud800"), bash(SUBMIT)) as server:
        server.intercept = lambda seen: (
            "temperature" in seen.body and refusal(400, "Unsupported parameter: 'temperature'")
        )
        flags = ["--protocol", "mini-swe-agent", "--generation_only", "--output", tmp_path / "run"]
        result = overt_cli("run", *server.flags, "--tasks", write_instances(tmp_path, "a"), *flags)
    assert result.code == 0, result.err
    assert server.bodies[-1]["max_tokens"] == 32_768
    assert "-a\r\n+b\r\n" in json.loads((tmp_path / "run/completions.jsonl").read_text())["text"]
    assert "Recommended Workflow" not in result.err and " characters)" in result.err
    assert "Recommended Workflow" in (tmp_path / "run/run.json").read_text()
