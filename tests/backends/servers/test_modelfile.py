"""The parameters of an Ollama model's Modelfile are the model's layer of settings."""

import json

import pytest

import overt
from overt.errors import ServerError
from tests.support.processes import ollama_server
from tests.support.served import Runner
from tests.support.stand_ins import MODEL, OllamaStandIn

ODD_STOP = "<\uff5cend\uff5c> \\n\t."
MODELFILE = f'''FROM empty.gguf
PARAMETER temperature 0.6
PARAMETER top_k 20
PARAMETER top_p 0.95
PARAMETER min_p 0.05
PARAMETER repeat_penalty 1.1
PARAMETER num_predict 1048576
PARAMETER stop """{ODD_STOP}"""
PARAMETER stop 42
PARAMETER presence_penalty 1.5
PARAMETER frequency_penalty 0
PARAMETER repeat_last_n 64
PARAMETER num_ctx 4096
PARAMETER use_mmap false
'''


@pytest.fixture
def server():
    with OllamaStandIn() as stand_in:
        stand_in.parameters = "temperature    0.6\ntop_k    20\nrepeat_penalty    1.05"
        yield stand_in


def options_sent(server, name=MODEL, **settings):
    with overt.Model.from_pretrained(name, base_url=server.url, **settings) as model:
        model.generate("def")
    options = server.bodies[-1]["options"]
    return options["temperature"], options["top_k"], options["repeat_penalty"]


@pytest.mark.slow
def test_a_real_ollamas_parameters_are_shown_with_their_source(tmp_path, overt_cli):
    from gguf import GGUFWriter

    writer = GGUFWriter(tmp_path / "empty.gguf", "llama")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    with ollama_server(MODELFILE, "tiny:1b", tmp_path) as url:
        result = overt_cli("config", "show", "tiny:1b", "--base_url", url, "--json")
    settings = json.loads(result.out)["settings"]
    assert {
        name: entry["value"]
        for name, entry in settings.items()
        if (entry["source"], entry.get("origin")) == ("model", "the Modelfile")
    } == {
        "do_sample": True,
        "temperature": 0.6,
        "top_k": 20,
        "top_p": 0.95,
        "min_p": 0.05,
        "repetition_penalty": 1.1,
        "max_new_tokens": 2**20,
        "stop_strings": [ODD_STOP, "42"],
    }
    ignored = [line for line in result.err.splitlines() if "ignored" in line]
    assert len(ignored) == 2
    assert "presence_penalty in the Modelfile" in ignored[0]
    assert "repeat_last_n in the Modelfile" in ignored[1]
    assert "refused" not in result.err


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({}, (0.6, 20, 1.05)),
        ({"name": "other", "served_model_name": MODEL}, (0.6, 20, 1.05)),
        ({"temperature": 0.2}, (0.2, 20, 1.05)),
        ({"do_sample": False}, (0, 0, 1.05)),
        ({"generation_config": None}, (0, 0, 1)),
    ],
)
def test_the_parameters_are_sent_unless_the_user_sets_others(server, settings, sent):
    assert options_sent(server, **settings) == sent


@pytest.mark.parametrize("parameters", ["", "temperature 0\ntop_k 5", "num_predict -1"])
def test_a_modelfile_that_asks_for_no_sampling_is_greedy(server, parameters):
    server.parameters = parameters
    assert options_sent(server) == (0, 0, 1)


def test_a_models_own_files_take_the_modelfiles_place(server, tmp_path):
    (tmp_path / "generation_config.json").write_text('{"do_sample": true, "temperature": 0.3}')
    assert options_sent(server, tmp_path, served_model_name=MODEL) == (0.3, 0, 1)


def test_a_penalty_that_this_version_ignores_gets_a_warning(server, caplog):
    server.family = "qwen3"
    assert options_sent(server) == (0.6, 20, 1)
    assert "repetition_penalty in the Modelfile cannot be applied" in caplog.text


def test_parameters_that_cannot_be_read_are_an_error(server):
    server.parameters = "temperature warm"
    with pytest.raises(ServerError, match="--generation_config none"):
        options_sent(server)


def test_a_run_stores_the_parameters_and_a_repeat_keeps_them(server, overt_cli, tmp_path):
    run = Runner(overt_cli, tmp_path, server.url, "ollama")
    assert (run().code, run().code, len(server.bodies)) == (0, 0, 3)
    assert run.settings["temperature"]["origin"] == "the Modelfile"
    server.parameters = "temperature 0.9"
    assert overt_cli("run", "--like", run.folder, "--output", tmp_path / "again").code == 0
    assert [body["options"]["temperature"] for body in server.bodies] == [0.6] * 6
