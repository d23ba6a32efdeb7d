"""The loader is in the user's hands, and what is wrong is said before weights load."""

import importlib.util
import json
import shutil

import pytest
import torch
from transformers import BitsAndBytesConfig

import overt
from overt import Run
from overt.backends.torch.continuous.cpu_weights import pack
from overt.config.generation_config import GenerationConfig
from overt.errors import InputError
from overt.settings.groups import DecodeSettings
from tests.support.decoding import PROMPTS, Oracle, complete, open_torch, path_of, tokens_of
from tests.support.remote_model import tiny_remote
from tests.support.tiny_models import tiny_bert, tiny_gpt2, tiny_llama

SHORT = {"max_new_tokens": 8}


def entries_of(backend):
    return backend.describe(GenerationConfig(), DecodeSettings()).entries


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        modules = str(tmp_path_factory.mktemp("modules"))
        patch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", modules)
        yield tiny_remote(tmp_path_factory.mktemp("remote"))


@pytest.fixture
def copy(llama_folder, tmp_path):
    return shutil.copytree(llama_folder, tmp_path / "copy")


@pytest.fixture
def weightless(copy):
    (copy / "model.safetensors").unlink()
    return copy


def plain_greedy(oracle, prompt):
    ids = oracle.encode(prompt)
    for _ in range(8):
        ids = torch.cat([ids, oracle.model(ids).logits[:, -1:].argmax(-1)], 1)
    return ids[0, -8:].tolist()


def test_remote_code_needs_trust(remote):
    with pytest.raises(InputError, match="pass --trust_remote_code"):
        open_torch(remote)


def test_a_nested_override_changes_the_output_and_keeps_the_other_keys(remote):
    outputs = []
    for impl in ("triton", "torch"):
        given = {"attn_config": {"attn_impl": impl}}
        backend = open_torch(remote, trust_remote_code=True, automodel_kwargs=given)
        whole = {"attn_impl": impl, "softmax_scale": 0.05}
        oracle = Oracle(remote, trust_remote_code=True, attn_config=whole)
        outputs.append(tokens_of(backend, PROMPTS, **SHORT))
        assert outputs[-1] == [plain_greedy(oracle, prompt) for prompt in PROMPTS]
        assert path_of(backend) == "general"
    assert outputs[0] != outputs[1]


def test_clean_up_is_off_until_asked_for_whatever_the_tokenizer_says(remote):
    backend, oracle = (f(remote, trust_remote_code=True) for f in (open_torch, Oracle))
    [a, dot, x] = oracle.tokenizer.convert_tokens_to_ids(["▁a", "▁.", "▁x"])
    settings = {"max_new_tokens": 3, "sequence_bias": [[[a], 99], [[a, dot], 300], [[dot, x], 300]]}
    assert complete(backend, ["from"], **settings)[0].text == " a . x"
    cleaned = complete(backend, ["from"], clean_up_tokenization_spaces=True, **settings)
    assert cleaned[0].text == " a. x"


def test_a_misspelt_nested_key_is_refused(remote):
    with pytest.raises(InputError, match=r"(?s)attn_config\.attn_imp\b.*did you mean attn_impl"):
        open_torch(
            remote, trust_remote_code=True, automodel_kwargs={"attn_config": {"attn_imp": 1}}
        )


@pytest.mark.parametrize(
    "rope", [{"rope_theta": 5.0}, {"rope_type": "linear", "factor": 4.0}], ids=str
)
def test_rope_parameters_are_merged(rope, llama_folder, oracle):
    whole = {**oracle.model.config.rope_parameters, **rope}
    expected = Oracle(llama_folder, rope_parameters=whole).tokens(PROMPTS, **SHORT)
    assert expected != oracle.tokens(PROMPTS, **SHORT)
    backend = open_torch(llama_folder, automodel_kwargs={"rope_parameters": rope})
    assert tokens_of(backend, PROMPTS, **SHORT) == expected


@pytest.mark.parametrize(
    ("given", "settings", "message"),
    [
        ({"devise_map": "auto"}, {}, "did you mean device_map"),
        ({"rms_norm_esp": 1}, {}, "did you mean rms_norm_eps"),
        ({"to_dict": 1}, {}, "has the key to_dict"),
        ({"rope_parameters": 3}, {}, "give a value of the same kind"),
        ({"rope_parameters": {"rope_type": "nonsense"}}, {}, "nonsense"),
        ({"hidden_size": "big"}, {}, "hidden_size"),
        ({"attn_implementation": "flashy"}, {}, "flashy"),
        ({"temperature": 0.2}, {}, "pass --temperature instead"),
        ({"trust_remote_code": True}, {}, "pass --trust_remote_code instead"),
        ({"torch_dtype": "float16"}, {"precision": "fp32"}, "but precision is float32"),
        ({"dtype": "int3"}, {}, "which is no precision"),
        ({"device_map": "auto"}, {"device": "cpu"}, "but device is cpu"),
        ({"quantization_config": {"quant_method": "magic"}}, {}, "magic"),
        ({"load_in_8bit": True, "quantization_config": {"a": 1}}, {}, "sets both"),
        ({}, {"device": "cuda:99"}, "finds only cpu"),
        ({}, {"modeltype": "seq2seq"}, "is a causal model"),
    ],
    ids=str,
)
def test_bad_load_settings_are_refused_before_weights_load(weightless, given, settings, message):
    with pytest.raises(InputError, match=message):
        open_torch(weightless, automodel_kwargs=given, **settings)


@pytest.mark.skipif(importlib.util.find_spec("bitsandbytes"), reason="bitsandbytes is installed")
def test_quantising_names_the_package_that_it_needs(weightless):
    with pytest.raises(InputError, match="bitsandbytes"):
        open_torch(weightless, automodel_kwargs={"load_in_4bit": True})


@pytest.mark.parametrize(("key", "warnings"), [("load_in_4bit", 0), ("load_in_8bit", 1)])
def test_a_quantised_model_writes_what_transformers_writes(key, warnings, tmp_path, caplog):
    pytest.importorskip("bitsandbytes")
    caplog.clear()  # Importing it may warn of kernels that it did not get.
    folder = tiny_llama(tmp_path, hidden_size=64)
    got = tokens_of(open_torch(folder, automodel_kwargs={key: True}), PROMPTS[:1], **SHORT)
    assert len(caplog.records) == warnings
    oracle = Oracle(folder, quantization_config=BitsAndBytesConfig(**{key: True}))
    assert got == oracle.tokens(PROMPTS[:1], **SHORT) != Oracle(folder).tokens(PROMPTS[:1], **SHORT)


def test_describing_needs_no_weights_and_settles_every_auto(weightless):
    entries = entries_of(open_torch(weightless, precision="auto"))
    values = {name: entries[name].value for name in ("precision", "modeltype", "decoding_path")}
    assert values == {"precision": "float32", "modeltype": "causal", "decoding_path": "fast"}
    assert entries["device"].value != "auto"


def test_a_chosen_path_is_applied_stored_and_repeated(llama_folder, overt_cli, tmp_path):
    def path_of_run(name, *flags):
        result = overt_cli("run", *flags, "--output", tmp_path / name)
        assert result.code == 0, result.err
        entry = Run(tmp_path / name).record.settings["decoding_path"]
        return entry.value, entry.source, entry.note

    flags = ["--model", llama_folder, "--tasks", "starter", "--limit", 1, "--generation_only"]
    flags += ["--max_new_tokens", 2, "--temperature", 1]
    assert path_of_run("auto", *flags)[:2] == ("fast", "default")
    assert path_of_run("chosen", *flags, "--decoding_path", "general")[:2] == (
        "general",
        "argument",
    )
    assert path_of_run("again", "--like", tmp_path / "chosen")[0] == "general"
    resumed = path_of_run("auto", *flags, "--n_samples", 2, "--decoding_path", "general")
    assert resumed == ("general", "argument", "earlier samples were made with fast")
    refused = overt_cli("run", *flags, "--decoding_path", "fast", "--guidance_scale", 2)
    assert refused.code == 2 and "cannot run because of guidance_scale" in refused.err


def test_a_dtype_in_the_overrides_is_applied_and_shown(llama_folder):
    backend = open_torch(llama_folder, automodel_kwargs={"dtype": "bfloat16"})
    backend.load()
    precision = entries_of(backend)["precision"]
    assert (precision.value, precision.source) == ("bfloat16", "argument")
    assert backend._model.dtype == torch.bfloat16


def test_a_model_spread_by_a_device_map_writes_the_same(llama_folder, oracle, tmp_path):
    places = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0"], "cpu")
    places |= dict.fromkeys(["model.layers.1", "model.norm", "lm_head"], "disk")
    given = {"device_map": places, "offload_folder": str(tmp_path)}
    backend = open_torch(llama_folder, automodel_kwargs=given)
    assert tokens_of(backend, PROMPTS, **SHORT) == oracle.tokens(PROMPTS, **SHORT)
    assert backend._model.hf_device_map["lm_head"] == "disk"


def test_a_run_with_a_device_map_can_be_repeated(llama_folder, tmp_path):
    settings = {"limit": 1, "max_new_tokens": 2, "generation_only": True}
    settings["automodel_kwargs"] = {"device_map": "auto"}
    first = overt.evaluate(llama_folder, "starter", output=tmp_path / "a", **settings)
    again = overt.evaluate(like=first, output=tmp_path / "b")
    assert list(again.completions()) == list(first.completions()) != []


def test_a_model_that_cannot_generate_is_refused(tmp_path):
    with pytest.raises(InputError, match="BertForMaskedLM, which cannot generate"):
        open_torch(tiny_bert(tmp_path))


def test_missing_weights_are_never_left_random(llama_folder):
    with pytest.raises(InputError, match=r"lacks 9 of the weights.*layers\.2"):
        open_torch(llama_folder, automodel_kwargs={"num_hidden_layers": 3}).load()


@pytest.mark.parametrize("filename", ["model.safetensors", "tokenizer.json", "config.json"])
@pytest.mark.parametrize("damage", ["cut", "gone"])
def test_a_damaged_folder_is_bad_input(copy, filename, damage):
    file = copy / filename
    file.write_bytes(file.read_bytes()[:200]) if damage == "cut" else file.unlink()
    with pytest.raises(InputError, match=filename.split(".")[0].replace("model", "weights")):
        open_torch(copy).load()


def test_loading_prints_nothing_and_leaves_transformers_as_it_was(llama_folder, capfd):
    from transformers.utils import logging

    logging.enable_progress_bar()
    before = logging.get_verbosity()
    complete(open_torch(llama_folder), ["x"], num_beams=2, **SHORT)
    assert capfd.readouterr() == ("", "")
    assert logging.get_verbosity() == before


def adapted(folder, path, kind):
    import peft

    configs = {
        "lora": peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, lora_alpha=64),
        "prompt": peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4),
    }
    oracle = Oracle(folder)
    torch.manual_seed(0)
    oracle.model = peft.get_peft_model(oracle.model, configs[kind]).eval()
    oracle.model.save_pretrained(path)
    return oracle


@pytest.mark.filterwarnings("ignore:Position ids are not supported")
@pytest.mark.parametrize(("kind", "path"), [("lora", "fast"), ("prompt", "general")])
def test_an_adapter_writes_what_peft_writes(kind, path, llama_folder, oracle, tmp_path):
    expected = adapted(llama_folder, tmp_path, kind).tokens(PROMPTS, **SHORT)
    assert expected != oracle.tokens(PROMPTS, **SHORT)
    backend = open_torch(llama_folder, peft_model=str(tmp_path))
    assert tokens_of(backend, PROMPTS, **SHORT) == expected
    assert path_of(backend) == path


def test_an_adapter_is_not_rounded_to_half_precision_weights(llama_folder, tmp_path):
    from peft import PeftModel

    adapted(llama_folder, tmp_path, "lora")
    oracle = Oracle(llama_folder, dtype="bfloat16")
    ids, own = oracle.encode(PROMPTS[1]), PeftModel.from_pretrained(oracle.model, tmp_path)
    backend = open_torch(llama_folder, peft_model=str(tmp_path), precision="bfloat16")
    backend.load()
    assert torch.equal(backend._model(ids).logits, own(ids).logits)
    assert path_of(backend) == "fast"


def test_another_adapter_in_the_same_folder_is_told_apart(llama_folder, tmp_path):
    def fingerprint(kind):
        adapted(llama_folder, tmp_path, kind)
        return entries_of(open_torch(llama_folder, peft_model=str(tmp_path)))["peft_fingerprint"]

    assert fingerprint("lora") == fingerprint("lora") != fingerprint("prompt")


def test_a_wrong_adapter_is_refused(llama_folder, tmp_path):
    with pytest.raises(InputError, match="not a PEFT adapter"):
        open_torch(llama_folder, peft_model=str(llama_folder))
    adapted(llama_folder, tmp_path / "lora", "lora")
    with pytest.raises(InputError, match="trained for this model"):
        open_torch(tiny_gpt2(tmp_path / "gpt2"), peft_model=str(tmp_path / "lora")).load()
    file = tmp_path / "lora" / "adapter_config.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), "target_modules": ["k_proj"]}))
    with pytest.raises(InputError, match="missing adapter keys"):
        open_torch(llama_folder, peft_model=str(tmp_path / "lora")).load()


@pytest.mark.parametrize("saved_as", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("size", [1e-30, 1e-3, 1e3])
def test_packing_changes_no_weight(saved_as, size):
    weight = (torch.randn(48, 40, generator=torch.Generator().manual_seed(0)) * size).to(saved_as)
    weight[0, 0] = 2.0**-24
    product = pack(weight.float(), None)
    if product is None:
        pytest.skip("does not apply: torch has no kernel for packed weights on this machine")
    assert torch.equal(product(torch.eye(40)), weight.float().T)
