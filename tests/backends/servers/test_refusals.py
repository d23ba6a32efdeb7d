"""What a server refuses is settled before the first sample is stored, and holds for the run."""

import json

import pytest

from tests.support.served import Runner, said
from tests.support.stand_ins import Answer, AnthropicStandIn, OllamaStandIn, OpenAIStandIn, refusal


def refusing(*fields, how=lambda field: refusal(400, f"Unsupported parameter: '{field}'")):
    def intercept(seen):
        sent = seen.body | seen.body.get("options", {})
        return next((how(field) for field in fields if field in sent), None)

    return intercept


@pytest.fixture
def server():
    with OpenAIStandIn() as stand_in:
        yield stand_in


@pytest.fixture
def run(server, overt_cli, tmp_path):
    return Runner(overt_cli, tmp_path, server.url)


def left_to_the_server(entry):
    return (entry["value"], entry["source"], entry["active"]) == (None, "server", True)


def camel(field):
    first, *rest = field.split("_")
    return first + "".join(map(str.title, rest))


WORDINGS = {
    "param": lambda f: Answer({"error": {"message": "Invalid request", "param": f}}, 400),
    "camel case": lambda f: refusal(400, f"This model does not support parameter {camel(f)}."),
    "in a list": lambda f: Answer([{"error": {"message": f'Unknown name "{f}"'}}], 400),
    "validation": lambda f: Answer(
        {"detail": [{"loc": ["body", f], "input": {"top_p": 1, "temperature": 0}}]}, 422
    ),
    "passed on": lambda f: Answer(
        {"error": {"code": 400, "message": "Provider error", "metadata": {"raw": f"no `{f}`"}}}
    ),
}


@pytest.mark.parametrize("wording", WORDINGS)
def test_fields_that_cannot_change_a_greedy_text_are_left_out(server, run, wording):
    server.intercept = refusing("frequency_penalty", "seed", "n", how=WORDINGS[wording])
    assert run().code == 0
    assert run.settings["refused_fields"]["value"] == ["frequency_penalty", "n", "seed"]
    assert (run.settings["do_sample"]["value"], len(run.samples)) == (False, 3)
    assert (server.bodies[-1]["temperature"], server.bodies[-1]["top_p"]) == (0, 1)


def test_a_model_without_a_temperature_runs_and_a_resume_goes_on_alike(server, run):
    server.intercept = refusing("temperature", "top_p")
    first = run("--limit", 1)
    assert (first.code, len(server.bodies)) == (0, 3)
    assert "the server refuses the field, and decides by itself" in first.err
    server.intercept = lambda seen: None
    assert (run().code, len(run.samples)) == (0, 3)
    assert not any({"temperature", "top_p"} & body.keys() for body in server.bodies[2:])
    for name in ("temperature", "do_sample", "top_p", "top_k"):
        assert left_to_the_server(run.settings[name]), name


def test_the_refusal_is_stored_before_the_first_sample(server, run, monkeypatch):
    from overt.runs.store.writer import RunWriter

    server.intercept, stored = refusing("temperature"), []
    monkeypatch.setattr(RunWriter, "add", lambda *_: stored.append(run.settings))
    run()
    assert left_to_the_server(stored[0]["temperature"])


def test_a_resume_is_refused_if_the_server_has_lost_its_temperature(server, run):
    run("--limit", 1)
    server.intercept = refusing("temperature")
    second = run()
    assert (second.code, len(run.samples)) == (2, 1)
    assert "do_sample was false, and is null from server" in second.err
    assert run.settings["do_sample"]["value"] is False


def test_a_refusal_after_the_first_sample_changes_nothing(server, run):
    late = refusing("temperature")
    server.intercept = lambda seen: late(seen) if len(server.bodies) > 1 else None
    assert (run("--max_requests", 1).code, len(run.samples)) == (1, 1)
    assert all("temperature" in body for body in server.bodies)


@pytest.mark.parametrize(
    ("field", "flags"),
    [
        ("temperature", "--temperature 0.2"),
        ("temperature", "--temperature 0"),
        ("temperature", "--do_sample false"),
        ("top_p", "--top_p 0.9"),
        ("seed", "--seed 3 --temperature 0.5"),
        ("presence_penalty", "--presence_penalty 1.5"),
        ("reasoning_effort", "--reasoning_effort low"),
    ],
)
def test_a_value_that_the_user_asked_for_is_never_left_out(server, run, field, flags):
    server.intercept = refusing(field)
    result = run(*flags.split())
    assert (result.code, run.samples) == (2, [])
    assert f"error: {flags.split()[0][2:]} is " in result.err
    assert all(field in body for body in server.bodies)


def test_sampling_without_a_seed_or_a_neutral_top_p_says_so(server, run):
    server.intercept = refusing("seed", "top_p")
    assert run("--temperature", 0.5).code == 0
    assert left_to_the_server(run.settings["seed"])
    assert left_to_the_server(run.settings["top_p"])
    assert run.settings["temperature"]["value"] == server.bodies[-1]["temperature"] == 0.5


def test_a_repeat_of_a_run_without_a_temperature_settles_the_same(server, run, overt_cli, tmp_path):
    server.intercept = refusing("temperature")
    run()
    assert overt_cli("run", "--like", run.folder, "--output", tmp_path / "again").code == 0
    again = json.loads((tmp_path / "again/run.json").read_text())["settings"]
    assert left_to_the_server(again["temperature"])


def test_ollama_goes_without_an_option_that_it_refuses(overt_cli, tmp_path):
    with OllamaStandIn() as server:
        server.intercept = refusing("typical_p")
        assert Runner(overt_cli, tmp_path, server.url, "ollama")().code == 0
    assert "typical_p" not in server.bodies[-1]["options"]


def test_anthropic_thinks_within_a_budget_at_its_own_temperature(overt_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-real-key")
    with AnthropicStandIn(key="not-a-real-key") as server:
        run = Runner(overt_cli, tmp_path, server.url, "anthropic")
        flags = [
            "--thinking_budget",
            32,
            "--reasoning_effort",
            "low",
            "--system_prompt",
            "Be brief.",
        ]
        assert run(*flags).code == 0
    sent = server.bodies[-1]
    assert (sent["system"], sent["output_config"]) == ("Be brief.", {"effort": "low"})
    assert sent["thinking"] == {"type": "enabled", "budget_tokens": 32}
    assert (run.samples[0]["reasoning"], run.samples[0]["text"]) == (
        "Add them.",
        "\n    return a + b\n",
    )
    assert left_to_the_server(run.settings["temperature"])
    assert left_to_the_server(run.settings["seed"])


def test_a_change_of_provider_is_stored_and_named_across_a_resume(server, run):
    server.intercept = lambda seen: said(model="m-1", provider="A", system_fingerprint="fp")
    assert "changed" not in run("--limit", 2).err
    server.intercept = lambda seen: said(model="m-1", provider="B", system_fingerprint=None)
    assert 'provider changed within the run, from "A" to "B"' in run().err
    assert [sample["served_by"]["provider"] for sample in run.samples] == ["A", "A", "B"]
    seen = {"model": ["m-1"], "provider": ["A", "B"], "fingerprint": ["fp"]}
    assert run.settings["served_by"]["value"] == seen


@pytest.mark.parametrize(("count", "cap"), [(20, 20), (64, None)])
def test_a_cap_below_the_budget_is_named_and_stored(server, run, count, cap):
    server.intercept = lambda seen: said(reason="length", usage={"completion_tokens": count})
    assert ("a cap of its own" in run().err) == bool(cap)
    assert run.settings.get("server_max_tokens", {}).get("value") == cap


@pytest.mark.parametrize("ignored", [True, False])
def test_identical_samples_show_an_ignored_temperature(server, run, ignored):
    server.intercept = lambda seen: said("same" if ignored else str(seen.body["seed"]))
    result = run("--temperature", 1.5, "--n_samples", 4)
    assert ("ignores the temperature" in result.err) == ignored
    assert ("server_ignores_temperature" in run.settings) == ignored


def test_deepseeks_thinking_mode_is_known_to_ignore_the_temperature(server, run):
    server.intercept = lambda _: said(
        message={"reasoning_content": "Hm"}, model="deepseek-reasoner"
    )
    assert "ignores the temperature: DeepSeek" in run().err


def test_transformers_serve_is_told_to_sample(server, run):
    server.tell = lambda route, body: (
        {"paths": {"/load_model": {}}} if route == "/openapi.json" else None
    )
    server.intercept = lambda seen: said()
    run("--temperature", 1.5)
    assert json.loads(server.bodies[0]["generation_config"]) == {"do_sample": True}


@pytest.mark.parametrize(
    "values",
    [
        {"temperature": 0.2, "top_p": 0.95},
        {"do_sample": False, "presence_penalty": 1},
        {"temperature": 0, "top_p": 0.95},
        {"temperature": 0.5, "seed": 3},
    ],
    ids=" ".join,
)
def test_the_flags_of_the_first_error_get_past_every_refusal(server, run, tmp_path, values):
    protocol = tmp_path / "protocol.yaml"
    protocol.write_text(json.dumps(values))
    server.intercept = refusing("temperature", "top_p", "presence_penalty", "seed")
    first = run("--protocol", protocol)
    assert first.code == 2
    flags = first.err.rpartition("pass ")[2].split()
    assert run("--protocol", protocol, *flags).code == 0, first.err


@pytest.mark.parametrize(
    ("message", "fix"),
    [
        ("Unsupported: temperature, top_p", "pass --top_p 1 --temperature 1\n"),
        ("`temperature` and `top_p` cannot both be specified", "pass --top_p 1; if"),
    ],
)
def test_a_refusal_of_several_values_gets_the_flags_that_it_needs(server, run, message, fix):
    server.intercept = lambda seen: refusal(400, message)
    assert fix in run("--temperature", 0.2, "--top_p", 0.9).err
