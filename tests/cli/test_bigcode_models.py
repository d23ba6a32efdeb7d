"""`overt bigcode` with weights: the flags that load a model, and that harness's own texts."""

import importlib.util
import json

import pytest

from overt.runs.store.run import Run
from tests.support.bigcode_command import command, read
from tests.support.remote_model import tiny_remote
from tests.support.scripted import write_task
from tests.support.tiny_models import tiny_llama, tiny_t5

PROMPT = 'def add(a):\n    """Add 0."""'
GREEDY = ["--do_sample", "False", "--generation_only"]


@pytest.fixture
def bigcode(overt_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = write_task(tmp_path / "add.jsonl", problems=1)
    return command(overt_cli, "--tasks", task, "--max_length_generation", 60, *GREEDY)


def continuation():
    [[generation]] = read("generations_add.json")
    assert generation.startswith(PROMPT)
    return generation.removeprefix(PROMPT)


def test_seq2seq_writes_what_transformers_writes(bigcode, tmp_path):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    folder = tiny_t5(tmp_path / "t5")
    assert "--modeltype seq2seq" in bigcode("--model", folder, code=2).err
    assert "texts differ" in bigcode("--model", folder, "--modeltype", "seq2seq").err
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = tokenizer.encode(PROMPT, return_tensors="pt")
    made = AutoModelForSeq2SeqLM.from_pretrained(folder).generate(ids, max_length=60)
    assert continuation() == tokenizer.decode(made[0, 1:])


def test_a_model_like_replitlm_takes_its_override(bigcode, tmp_path):
    model = ["--model", tiny_remote(tmp_path / "toy"), "--trust_remote_code"]
    bigcode(*model)
    own = continuation()
    bigcode(*model, "--automodel_kwargs", '{"attn_config": {"attn_impl": "torch"}}')
    assert continuation() != own
    misspelt = bigcode(*model, "--automodel_kwargs", '{"attn_confg": {}}', code=2)
    assert "did you mean attn_config" in misspelt.err


def test_spaces_are_cleaned_up_only_on_request(bigcode, tmp_path):
    from transformers import AutoTokenizer

    folder = tiny_remote(tmp_path / "toy")
    dot = AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids("▁.")
    only_dots = ["--sequence_bias", json.dumps([[[dot], 999.0]]), "--max_new_tokens", 2]
    flags = ["--model", folder, "--trust_remote_code", *only_dots]
    bigcode(*flags)
    assert continuation() == " . ."
    bigcode(*flags, "--clean_up_tokenization_spaces")
    assert continuation() == ".."


def test_the_loader_may_choose_the_precision(bigcode, tmp_path):
    loader = ["--automodel_kwargs", '{"torch_dtype": "bfloat16"}']
    bigcode("--model", tiny_llama(tmp_path / "llama"), *loader, "--output", "run")
    assert Run("run").record.settings["precision"].value == "bfloat16"


def test_an_adapter_changes_the_text_also_after_more_training(bigcode, tmp_path):
    import peft
    import torch
    from transformers import AutoModelForCausalLM

    folder = tiny_llama(tmp_path / "llama")
    bigcode("--model", folder)
    texts = {continuation()}
    for seed in (0, 1):
        torch.manual_seed(seed)
        lora = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, lora_alpha=64)
        model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(folder), lora)
        model.save_pretrained(tmp_path / "lora")
        bigcode("--model", folder, "--peft_model", tmp_path / "lora")
        texts.add(continuation())
    assert len(texts) == 3


@pytest.mark.parametrize("flag", ["--load_in_8bit", "--load_in_4bit"])
def test_quantising_names_the_missing_package(bigcode, tmp_path, flag):
    if importlib.util.find_spec("bitsandbytes"):
        pytest.skip("bitsandbytes is installed")
    assert "bitsandbytes" in bigcode("--model", tiny_llama(tmp_path / "llama"), flag, code=2).err


@pytest.mark.slow
def test_greedy_generations_are_those_of_that_harness(
    overt_cli, cases, data_dir, tmp_path, monkeypatch
):
    """Each case has flags, and what its `main.py` at commit 8fc5bae wrote after each prompt."""
    monkeypatch.chdir(tmp_path)
    bigcode = command(overt_cli, "--model", "HuggingFaceTB/SmolLM2-135M-Instruct", *GREEDY)
    for line in (cases / "bigcode-generations.jsonl").read_text().splitlines():
        case = json.loads(line)
        bigcode("--tasks", case["task"], *case["flags"])
        made = [text for [text] in read(f"generations_{case['task']}.json")]
        parts = zip(made, case["prompt_lengths"], strict=True)
        assert [text[start:] for text, start in parts] == case["continuations"]
