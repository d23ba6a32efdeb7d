"""`Model.from_transformers` writes what transformers writes, and leaves the model as it was."""

import copy
import pickle
import random

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import overt
from overt.errors import ConfigError, InputError
from tests.support.decoding import PROMPTS
from tests.support.scripted import write_task
from tests.support.tiny_models import tiny_llama

DYNAMIC_ROPE = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_llama(tmp_path_factory.mktemp("llama"), attention_dropout=0.5)


@pytest.fixture(scope="module")
def tokenizer(folder):
    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture
def hf(folder):
    return AutoModelForCausalLM.from_pretrained(folder)


def ours(model, **settings):
    return [list(c.token_ids) for c in model.generate(PROMPTS, max_new_tokens=6, **settings)]


def theirs(hf, tokenizer):
    hf = copy.deepcopy(hf).eval()
    prompts = [tokenizer(prompt, return_tensors="pt") for prompt in PROMPTS]
    rows = [hf.generate(**p, max_new_tokens=6)[0, p["input_ids"].shape[1] :] for p in prompts]
    return [[token for token in row.tolist() if token != tokenizer.eos_token_id] for row in rows]


def train_step(hf):
    ids = torch.arange(10, 30)[None]
    hf(input_ids=ids, labels=ids).loss.backward()
    torch.optim.SGD(hf.parameters(), lr=1.0).step()


def state_of(hf, tokenizer):
    return {
        "modules": [
            (name, type(m), m.training, getattr(m, "gradient_checkpointing", None), set(vars(m)))
            for name, m in hf.named_modules()
        ],
        "weights": [
            (p.data_ptr(), p.requires_grad, p.tolist(), p.grad is None or p.grad.tolist())
            for p in hf.parameters()
        ],
        "buffers": [(id(buffer), buffer.is_inference()) for buffer in hf.buffers()],
        "config": (hf.config.to_dict(), hf.config._attn_implementation),
        "generation": (id(hf.generation_config), hf.generation_config.to_dict()),
        "tokenizer": tokenizer.backend_tokenizer.to_str(),
        "random": (torch.get_rng_state().tolist(), random.getstate()),
        "torch": (torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
    }


def with_adapter(hf, kind):
    import peft

    configs = {
        "lora": peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, lora_alpha=64),
        "prompt": peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4),
    }
    return peft.get_peft_model(hf, configs[kind]) if kind else hf


@pytest.mark.filterwarnings("ignore:Position ids are not supported")
@pytest.mark.parametrize(
    ("kind", "path"), [(None, "fast"), ("lora", "fast"), ("prompt", "general")]
)
def test_each_call_sees_the_weights_of_the_last_training_step(kind, path, hf, tokenizer):
    torch.manual_seed(0)
    hf = with_adapter(hf, kind).train()
    model = overt.Model.from_transformers(hf, tokenizer)
    before = ours(model)
    assert before == theirs(hf, tokenizer)
    train_step(hf)
    assert before != ours(model) == theirs(hf, tokenizer)
    assert model.explain()["decoding_path"].value == path


@pytest.mark.parametrize("path", ["fast", "general", "beams"])
def test_the_model_is_left_as_it_was_even_after_an_error(path, folder):
    rope = {"rope_parameters": DYNAMIC_ROPE, "max_position_embeddings": 8}
    hf = AutoModelForCausalLM.from_pretrained(folder, **(rope if path == "general" else {}))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.backend_tokenizer.enable_truncation(3)
    hf.generation_config.update(do_sample=True, temperature=0.7)
    hf.gradient_checkpointing_enable()
    hf.train().model.layers[0].eval().mlp.requires_grad_(False)
    train_step(hf)
    before = state_of(hf, tokenizer)
    settings = {"max_new_tokens": 4, "num_beams": 2 if path == "beams" else 1}

    def fail(_):
        raise KeyboardInterrupt

    with overt.Model.from_transformers(hf, tokenizer, **settings) as model:
        assert model.generate(PROMPTS[1])[0].prompt_tokens > 8
        assert model.explain()["decoding_path"].value == path
        assert state_of(hf, tokenizer) == before
        with pytest.raises(KeyboardInterrupt):
            model.generate(PROMPTS[1], on_text=fail)
        assert state_of(hf, tokenizer) == before
    assert state_of(hf, tokenizer) == before
    train_step(hf)


def test_the_table_shows_what_came_from_the_objects(hf, tokenizer):
    hf.generation_config.update(do_sample=True, top_k=7)
    model = overt.Model.from_transformers(hf, tokenizer, top_p=0.5)
    hf.to(torch.bfloat16)
    table = model.explain()
    assert (table["top_k"].value, table["top_k"].origin) == (7, "model.generation_config")
    assert (table["precision"].value, table["precision"].origin) == ("bfloat16", "the given model")
    assert table["top_p"].source == "argument"
    assert table["batch_invariant"].value is False
    empty = overt.Model.from_transformers(hf, tokenizer, generation_config=None).generation_config
    assert (empty.do_sample, empty.eos_token_id) == (False, (2,))


def test_mixed_precision_of_the_trainer_does_not_reach_the_samples(hf, tokenizer):
    seen, model = set(), overt.Model.from_transformers(hf, tokenizer)
    hf.lm_head.register_forward_hook(lambda _, __, logits: seen.add(logits.dtype))
    hf._original_forward = hf.forward
    hf.forward = wrapped = torch.autocast("cpu", torch.bfloat16)(hf.forward)
    with torch.autocast("cpu", torch.bfloat16):
        ours(model)
    assert seen == {torch.float32}
    assert hf.forward is wrapped


def test_a_resume_never_mixes_two_sets_of_weights(hf, tokenizer, tmp_path):
    hf, task = with_adapter(hf, "lora"), write_task(tmp_path / "add.jsonl", 2)
    model = overt.Model.from_transformers(hf, tokenizer, max_new_tokens=3)

    def evaluate(**settings):
        return overt.evaluate(model, task, output=tmp_path / "r", generation_only=True, **settings)

    evaluate(limit=1)
    assert len(list(evaluate().completions())) == 2
    with hf.disable_adapter(), pytest.raises(InputError, match=r"weights of .* have changed"):
        evaluate()
    with torch.no_grad():
        weight = hf.get_input_embeddings().weight
        weight[5, :2] = weight[5, :2].flip(0)
    with pytest.raises(InputError, match=r"weights of .* have changed"):
        evaluate()
    with pytest.raises(InputError, match="only in this process's memory"):
        evaluate(devices=["cpu"])
    with pytest.raises(InputError, match="never loaded from files"):
        overt.evaluate(like=tmp_path / "r", output=tmp_path / "again")


def test_wrong_arguments_are_named(hf, tokenizer):
    with pytest.raises(InputError, match="LlamaModel"):
        overt.Model.from_transformers(hf.model, tokenizer)
    with pytest.raises(InputError, match="tokenizer is a NoneType"):
        overt.Model.from_transformers(hf, None)
    with pytest.raises(ConfigError, match="does not take precision"):
        overt.Model.from_transformers(hf, tokenizer, precision="bfloat16")


def test_near_misses_name_the_way_that_works(hf, tokenizer, folder):
    model = overt.Model.from_transformers(hf, tokenizer)
    for call in (
        lambda **given: model.generate("x", **given),
        lambda **given: overt.Model.from_pretrained(folder, **given),
        lambda **given: overt.evaluate(model, "humaneval", **given),
    ):
        with pytest.raises(ConfigError, match="did you mean generation_config"):
            call(generate_config={"top_k": 3})
    with pytest.raises(AttributeError, match="pass generation_config= to generate"):
        model.generation_config = overt.GenerationConfig()
    with pytest.raises(ValueError, match="pass top_k to generate"):
        model.generation_config.top_k = 3


def test_logprobs_are_those_of_the_raw_logits(hf, tokenizer):
    model = overt.Model.from_transformers(hf, tokenizer, max_new_tokens=5)
    [made] = model.generate(PROMPTS[1], logprobs=True, temperature=0.5, repetition_penalty=1.3)
    prompt = tokenizer.encode(PROMPTS[1])
    logits = hf(torch.tensor([[*prompt, *made.token_ids]])).logits[0, len(prompt) - 1 : -1]
    expected = logits.log_softmax(-1)[range(len(logits)), made.token_ids]
    assert made.logprobs == pytest.approx(expected.tolist(), abs=1e-4)
    assert model.generate(PROMPTS[1])[0].logprobs is None


@pytest.mark.parametrize(
    "settings",
    [
        {"max_new_tokens": 8},
        {"max_length": 30, "repetition_penalty": 1.3, "sequence_bias": [[[0], 2.0]]},
        {"max_new_tokens": 8, "num_beams": 2},
        {"max_new_tokens": 8, "temperature": 1.5},
    ],
)
def test_a_config_for_transformers_inherits_nothing(settings, hf, tokenizer, tmp_path):
    config, prompt = overt.GenerationConfig(**settings), tokenizer("x =", return_tensors="pt")

    def generate(**given):
        torch.manual_seed(0)
        return hf.generate(**prompt, **given)[0, prompt["input_ids"].shape[1] :].tolist()

    plain = generate(**settings, **({"do_sample": True, "top_k": 0} if config.do_sample else {}))
    hostile = {"do_sample": True, "temperature": 0.3, "top_k": 2, "min_p": 0.9, "top_h": 0.1}
    hostile |= {"max_new_tokens": 3, "min_new_tokens": 2, "num_beams": 3, "max_time": 1e-9}
    hostile |= {"bad_words_ids": [[plain[0]]], "suppress_tokens": plain[1:2], "stop_strings": ["a"]}
    hostile |= {"forced_eos_token_id": 7, "sequence_bias": [[[9], 50.0]], "guidance_scale": 3.0}
    hostile |= {"exponential_decay_length_penalty": (1, 9.0), "return_dict_in_generate": True}
    hf.generation_config.update(**hostile)
    exported = pickle.loads(pickle.dumps(config.to_transformers()))
    assert generate(generation_config=exported) == plain
    exported.save_pretrained(tmp_path)
    if not config.do_sample:
        model = overt.Model.from_transformers(hf, tokenizer, generation_config=config)
        assert list(model.generate("x =")[0].token_ids) == [t for t in plain if t != 2]
