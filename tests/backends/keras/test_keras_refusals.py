"""What the Keras backend refuses before it imports a framework."""

import json

import pytest

from overt.backends.keras.backend import KerasBackend
from overt.backends.keras.checkpoint import read_config, staged
from overt.checkpoints.model_files import open_model_files
from overt.errors import InputError
from overt.settings.loading import LoadSettings

JAX = LoadSettings(backend="jax")


@pytest.fixture
def files_with(tmp_path):
    def write(**config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return open_model_files(tmp_path)

    return write


@pytest.mark.parametrize("model_type", ["t5", "gpt_bigcode", "replit", None, ["llama"]])
def test_another_architecture_is_refused_with_those_that_work(files_with, model_type):
    with pytest.raises(InputError, match=r"run only gemma, .*gpt2, llama") as error:
        KerasBackend(files_with(model_type=model_type), JAX)
    assert "--backend torch" in error.value.hint


@pytest.mark.parametrize(
    ("model_type", "config", "named"),
    [
        ("llama", {"rope_scaling": {"type": "linear", "factor": 4.0}}, 'rope_type is "linear"'),
        ("llama", {"attention_bias": True}, "attention_bias is true, not false"),
        ("llama", {"head_dim": 16}, "head_dim is 16"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act"),
        ("llama", {"quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
        ("qwen2", {"rope_scaling": {"type": "yarn", "factor": 4.0}}, 'rope_type is "yarn"'),
        ("qwen2", {"use_sliding_window": True}, "use_sliding_window"),
        ("mistral", {"sliding_window": 4096}, "sliding_window is 4096"),
        ("gemma2", {"query_pre_attn_scalar": 2304 // 8}, "query_pre_attn_scalar"),
        ("gemma", {"rope_theta": 1e6}, "rope_theta"),
        ("gpt2", {"n_inner": 100}, "n_inner"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
    ],
)
def test_a_value_that_kerashub_passes_over_is_refused(files_with, model_type, config, named):
    with pytest.raises(InputError, match=f"wrongly.*{named}"):
        read_config(files_with(model_type=model_type, **config), JAX)


def test_a_models_own_code_is_not_passed_over(files_with):
    files = files_with(model_type="llama", auto_map={"AutoModelForCausalLM": "own.Model"})
    with pytest.raises(InputError, match="is for PyTorch"):
        read_config(files, JAX.override(trust_remote_code=True))


def test_an_older_config_is_filled_in_for_the_converter(files_with, tmp_path):
    scaling = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0}
    scaling |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 64}
    files = files_with(model_type="llama", rope_scaling=scaling)
    (tmp_path / "model.safetensors").write_text("weights")
    with staged(files, read_config(files, JAX)) as folder:
        config = json.loads((folder / "config.json").read_text())
        assert (folder / "model.safetensors").read_text() == "weights"
    assert config["rope_scaling"] == {**scaling, "rope_theta": 10_000}
    assert config["num_key_value_heads"] == 32


@pytest.mark.parametrize(
    ("shard", "told"),
    [(None, "has no model.safetensors"), ("a.safetensors", "lists a"), ("../a", "lists ../a")],
)
def test_missing_weights_are_named(files_with, tmp_path, shard, told):
    files = files_with(model_type="gpt2")
    if shard:
        index = {"weight_map": {"wte.weight": shard}}
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(InputError, match=told), staged(files, read_config(files, JAX)):
        pass
