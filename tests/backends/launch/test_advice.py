"""The advice to start a server, where Overt's own engine would be slow on a GPU."""

import shlex

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from overt.backends.torch.loading.advice import cards_of, slowness_advice
from overt.backends.torch.loading.loader import Loader
from overt.checkpoints.model_files import open_model_files
from overt.models.model import Model
from overt.settings.loading import LoadSettings
from tests.support.tiny_models import tiny_decoder


@pytest.mark.parametrize(
    ("model_type", "device_map", "reason"),
    [
        ("qwen3_moe", "cuda", "is a mixture of experts"),
        ("gpt_oss", "cuda:1", "is a mixture of experts"),
        *((name, "cuda", "recurrent") for name in ("qwen3_5", "nemotron_h", "falcon_h1", "mamba2")),
        ("llama", "auto", "several cards"),
        ("llama", {"model": 0, "lm_head": "cuda:1"}, "several cards"),
        ("llama", {"model": 0, "lm_head": "cpu"}, None),
        ("gemma3", "cuda", None),
        ("qwen3_moe", None, None),
    ],
)
def test_which_models_are_slow(model_type, device_map, reason):
    config = vars(AutoConfig.for_model(model_type).get_text_config())
    advice = slowness_advice(config, cards_of(device_map, 2), quantised=False, command="")
    assert reason in advice if reason else advice is None


def test_it_comes_before_the_weights_with_a_command_that_runs(
    tmp_path, monkeypatch, caplog, overt_cli, starts, task
):
    model = tiny_decoder(tmp_path / "my experts", "qwen3_moe")
    with Model.from_pretrained(model):
        assert "vLLM" not in caplog.text
    loader = Loader(open_model_files(model), LoadSettings(precision="bfloat16"))
    loader.arguments["device_map"] = "auto"
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", lambda *_, **__: exit("weights"))
    with pytest.raises(SystemExit, match="weights"):
        loader.load()
    assert not starts()
    _, *command = shlex.split(caplog.messages[-1].splitlines()[-1])
    result = overt_cli(*command, "--tasks", task, "--generation_only", "--output", tmp_path / "a")
    assert result.code == 0, result.err
    assert {"bfloat16", "--tensor-parallel-size", str(model)} <= set(starts()[0]["argv"])
