"""A request's values rank above the model's, and below a protocol's, a file's and the flags."""

import json

import pytest

from tests.support.endpoints import serving, user
from tests.support.stand_ins import refusal

pytestmark = pytest.mark.slow


def in_force(served):
    settings = served.lines()[-1]["settings"]
    return {name: (entry["value"], entry["source"]) for name, entry in settings.items()}


def test_a_request_beats_the_model_and_each_exchange_stores_what_held(provider, tmp_path):
    model = tmp_path / "model"
    model.mkdir()
    (model / "config.json").write_text('{"model_type": "llama"}')
    own = {"do_sample": True, "temperature": 0.6, "top_p": 0.9}
    (model / "generation_config.json").write_text(json.dumps(own))
    flags = [*provider.flags, "--model", model, "--served_model_name", "served"]
    with serving(tmp_path / "out", *flags) as served:
        served.chat([user("a")], temperature=0.2, max_completion_tokens=50)
        assert in_force(served)["temperature"] == (0.2, "request")
        assert in_force(served)["top_p"] == (0.9, "model")
        served.chat([user("a")])
        assert in_force(served)["temperature"] == (0.6, "model")
        served.chat([user("a")], temperature=0)
        assert in_force(served)["do_sample"] == (False, "request")
    sent = [(body["temperature"], body["top_p"], body["max_tokens"]) for body in provider.bodies]
    assert sent == [(0.2, 0.9, 50), (0.6, 0.9, 32768), (0, 1, 32768)]
    assert served.log.read_text().count("a client asks for the model 'served'") == 1


@pytest.mark.parametrize("source", ["argument", "file", "protocol"])
def test_the_users_value_beats_a_request_and_that_is_said_once(provider, tmp_path, source):
    (tmp_path / "own.json").write_text('{"temperature": 0.7}')
    flag = {"argument": "--temperature", "file": "--generation_config", "protocol": "--protocol"}
    value = 0.7 if source == "argument" else tmp_path / "own.json"
    with serving(tmp_path / "out", *provider.flags, flag[source], value) as served:
        for temperature in (0.7, 0, 0.2, 0.2):
            served.chat([user("a")], temperature=temperature, top_p=0.5)
    assert {(body["temperature"], body["top_p"]) for body in provider.bodies} == {(0.7, 0.5)}
    assert in_force(served)["temperature"] == (0.7, source)
    assert served.lines()[-1]["settings"]["temperature"]["unused"][0]["value"] == 0.2
    [warning] = [line for line in served.log.read_text().splitlines() if "a client sends" in line]
    assert f"a client sends temperature 0, but temperature is 0.7, from {source}" in warning


@pytest.mark.parametrize(("do_sample", "asked", "sent"), [(True, 0, 1), (False, 0.5, 0)])
def test_the_users_strategy_beats_a_requests_temperature(
    provider, tmp_path, do_sample, asked, sent
):
    with serving(tmp_path / "out", *provider.flags, "--do_sample", do_sample) as served:
        served.chat([user("a")], temperature=asked)
    assert provider.bodies[0]["temperature"] == sent
    assert f"a client sends temperature {asked}, but" in served.log.read_text()


def test_only_a_request_with_a_seed_gets_the_same_sample_again(served, provider):
    for fields in ({}, {}, {"n": 2}, {"seed": 1}, {"seed": 2}, {"seed": 2}):
        served.chat([user("Draw")], temperature=1, **fields)
    seeds = [body["seed"] for body in provider.bodies]
    assert len(set(seeds)) == 6
    assert seeds[-1] == seeds[-2]


def test_a_value_that_the_provider_refuses_is_the_clients_400_or_is_recorded(provider, tmp_path):
    refused = refusal(400, "Unsupported parameter: 'temperature' is not supported with this model.")
    provider.intercept = lambda seen: refused if "temperature" in seen.body else None
    with serving(tmp_path / "out", *provider.flags) as served:
        response = served.post(json={"messages": [user("a")], "temperature": 0.5})
        assert (response.status_code, response.json()["error"]["param"]) == (400, "temperature")
        served.chat([user("a")])
    assert in_force(served)["do_sample"] == (None, "server")
    stored = json.loads((served.folder / "run.json").read_text())
    assert stored["settings"]["refused_fields"]["value"] == ["temperature"]
