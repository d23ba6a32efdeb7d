"""A model runs as it was saved, or the run says what changed."""

import json
import logging

import pytest
import torch
from tokenizers import normalizers
from transformers import AutoModelForCausalLM, AutoTokenizer

import overt
from overt.errors import InputError
from tests.support.scripted import write_task
from tests.support.tiny_models import (
    byte_tokenizer,
    tiny_decoder,
    tiny_llama,
    tiny_model,
    tiny_multimodal,
    tiny_t5,
)

CODE = "def f(x):\n    return x"


def edit(path, **changes):
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in content.items() if value is not None}))


def facts(model, **settings):
    with overt.Model.from_pretrained(model, **settings) as loaded:
        return loaded.explain()


@pytest.fixture
def model(tmp_path):
    return tiny_llama(tmp_path / "m")


@pytest.mark.parametrize("config", [{}, {"dtype": None}])
def test_the_checkpoints_own_precision_is_what_transformers_takes(model, config, monkeypatch):
    AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16).save_pretrained(model)
    edit(model / "config.json", **config)
    assert AutoModelForCausalLM.from_pretrained(model, dtype="auto").dtype == torch.bfloat16
    assert facts(model, precision="auto")["precision"].value == "bfloat16"
    assert facts(model)["precision"].value == "float32"
    monkeypatch.setattr("overt.backends.torch.loading.placement._accelerator", lambda: "cuda")
    monkeypatch.setattr("overt.backends.torch.backend.TorchBackend.load", lambda _: None)
    assert facts(model)["precision"].value == "bfloat16"
    assert facts(model, precision="float32")["precision"].value == "float32"


def test_a_precision_inside_text_config_counts(tmp_path):
    model = tiny_multimodal(tmp_path / "m", "gemma3")
    text = json.loads((model / "config.json").read_text())["text_config"]
    edit(model / "config.json", dtype=None, text_config=text | {"dtype": "bfloat16"})
    assert facts(model, precision="auto")["precision"].value == "bfloat16"


def test_a_tokenizer_of_the_wrong_class_is_read_as_it_was_saved(model, monkeypatch):
    """transformers before 5.22.2 rebuilds it as SentencePiece. `.ci/floors` runs one of those."""
    from transformers import LlamaTokenizer

    with overt.Model.from_pretrained(model) as loaded:
        right = loaded.generate(CODE, max_new_tokens=8)
    edit(model / "tokenizer_config.json", tokenizer_class="LlamaTokenizerFast")
    monkeypatch.setattr(AutoTokenizer, "from_pretrained", LlamaTokenizer.from_pretrained)
    with overt.Model.from_pretrained(model) as loaded:
        assert loaded.generate(CODE, max_new_tokens=8) == right
        assert loaded.explain()["tokenizer"].value == "mended"


def test_a_tokenizer_that_changes_code_is_refused(tmp_path, overt_cli):
    tokenizer = byte_tokenizer()
    tokenizer.backend_tokenizer.normalizer = normalizers.Replace("\n", " ")
    causal = tiny_llama(tmp_path / "causal")
    tokenizer.save_pretrained(causal)
    assert "does not give the code" in overt_cli("generate", "--model", causal, "Hi").err
    prose = tiny_t5(tmp_path / "t5")
    tokenizer.save_pretrained(prose)
    assert overt_cli("generate", "--model", prose, "Hi", "--max_new_tokens", 2).code == 0
    command = ["run", "--model", prose, "--tasks", "starter", "--output", tmp_path / "out"]
    assert "does not give the code" in overt_cli(*command).err


def test_what_transformers_warns_of_at_loading_is_shown_and_stored(model, overt_cli, monkeypatch):
    load = AutoModelForCausalLM.from_pretrained

    def warning(*arguments, **options):
        logging.getLogger("transformers.modeling_utils").warning_once("the weights\nare changed")
        return load(*arguments, **options)

    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", warning)
    command = ["run", "--model", model, "--tasks", write_task(model.parent / "a.jsonl", 1)]
    for output in (model.parent / "first", model.parent / "second"):
        result = overt_cli(*command, "--max_new_tokens", 2, "--output", output)
        assert "transformers says: the weights are changed" in result.err
        stored = overt.Run(output).record.settings["loading_warnings"]
        assert stored.value == ["the weights are changed"]


@pytest.mark.slow
@pytest.mark.parametrize("marker", ["[INST]", "<user>"])
def test_a_mistral_tokenizer_with_the_wrong_pattern_gets_transformers_fix(tmp_path, marker):
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens([marker, *(f"<{number}>" for number in range(100_000))])
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    model = tiny_model(tmp_path, "mistral", tokenizer, **shape, **heads)
    edit(model / "config.json", transformers_version="4.50.0")
    mended = facts(model).get("tokenizer")
    assert (mended is not None and "fix_mistral_regex" in mended.note) == (marker == "[INST]")


def test_weights_that_transformers_unpacks_are_not_called_quantised(tmp_path):
    from safetensors.torch import load_file, save_file

    shape = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 16}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "num_experts_per_tok": 1}
    model = tiny_model(tmp_path, "gpt_oss", num_local_experts=2, **shape, **heads)
    weights = {n: w.bfloat16() for n, w in load_file(model / "model.safetensors").items()}
    for name in [name for name in weights if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, _, outputs = weights.pop(name).shape
        weights[f"{name}_blocks"] = torch.ones(experts, outputs, 1, 16, dtype=torch.uint8)
        weights[f"{name}_scales"] = torch.full((experts, outputs, 1), 120, dtype=torch.uint8)
    save_file(weights, model / "model.safetensors", {"format": "pt"})
    packed = {"quant_method": "mxfp4", "dequantize": True}
    edit(model / "config.json", dtype=None, quantization_config=packed)
    found = facts(model, precision="auto")
    assert found["quantization"].note == "the mxfp4 weights were unpacked to bfloat16"
    assert "quantised" not in found["batch_invariant"].note
    (model / "model.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match="USE_HUB_KERNELS=0"):
        facts(model, precision="auto")


def test_gemma_2_keeps_its_cap_on_attention_on_the_general_path(tmp_path):
    folder = tiny_decoder(tmp_path, "gemma2", attn_logit_softcapping=0.1, initializer_range=0.5)
    eager = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    logits = eager(**AutoTokenizer.from_pretrained(folder)(CODE, return_tensors="pt")).logits
    with overt.Model.from_pretrained(folder, decoding_path="general", eos_token_id=[]) as model:
        [reply] = model.generate(CODE, max_new_tokens=1, logprobs=True)
    assert reply.logprobs[0] == pytest.approx(logits[0, -1].log_softmax(-1).max().item(), abs=1e-4)
