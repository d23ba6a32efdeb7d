"""An adapter's own tokens, embeddings and chat template, and a processor's template, are used."""

import json

import pytest
import torch

import overt
from tests.support.decoding import Oracle
from tests.support.scripted import write_task
from tests.support.tiny_models import byte_tokenizer, tiny_llama, tiny_multimodal

TEMPLATE = "{% for m in messages %}### Task\n{{ m.content }}\n{% endfor %}### Code\n"
ADDED = ["<|ask|>", "<|done|>"]


def lora(model, **options):
    import peft

    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, **options)
    return peft.get_peft_model(model, config).eval()


def prompt_of(model, tmp_path, **settings):
    task = write_task(tmp_path / "add.jsonl", 1)
    brief = {"chat": True, "generation_only": True, "max_new_tokens": 1}
    run = overt.evaluate(model, task, output=tmp_path / "run", **brief, **settings)
    return next(iter(run.prompts())).text


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize(
    ("tied", "options", "safe"),
    [
        (False, {}, True),
        (True, {}, False),
        (False, {"modules_to_save": ["embed_tokens", "lm_head"]}, True),
        (True, {"modules_to_save": ["embed_tokens", "lm_head"]}, True),
        (False, {"target_modules": ["embed_tokens", "lm_head", "q_proj"]}, True),
        (True, {"target_modules": ["embed_tokens", "q_proj"]}, True),
        (True, {"trainable_token_indices": [264, 265]}, True),
    ],
)
def test_added_tokens_give_what_the_trained_model_gave(tied, options, safe, tmp_path):
    base, adapter = tiny_llama(tmp_path / "base", tie_word_embeddings=tied), tmp_path / "adapter"
    trained = Oracle(base)
    trained.tokenizer.add_tokens(ADDED, special_tokens=True)
    trained.tokenizer.eos_token = ADDED[1]
    torch.manual_seed(0)
    trained.model.resize_token_embeddings(len(trained.tokenizer), mean_resizing=False)
    trained.model = lora(trained.model, **options)
    with torch.no_grad():
        for weight in filter(lambda p: p.requires_grad, trained.model.parameters()):
            weight += torch.randn_like(weight) * 0.2
    trained.model.save_pretrained(adapter, safe_serialization=safe, save_embedding_layers=True)
    trained.tokenizer.save_pretrained(adapter)

    model = overt.Model.from_pretrained(base, peft_model=str(adapter), max_new_tokens=8)
    prompts = [f"x = {ADDED[0]}", f"{ADDED[0]}def add("]
    expected = trained.tokens(prompts, max_new_tokens=8, eos_token_id=[2, 265])
    assert [list(c.token_ids) for c in model.generate(prompts)] == expected
    table = model.explain()
    assert table["eos_token_id"].value == [2, 265]
    assert table["tokenizer"].value == "the adapter's"


@pytest.mark.parametrize("saved", ["tokenizer", "template alone", "tokenizer without template"])
def test_the_adapters_template_comes_before_the_models(saved, llama_folder, tmp_path):
    adapter = tmp_path / "adapter"
    lora(Oracle(llama_folder).model).save_pretrained(adapter)
    own = None if saved == "tokenizer without template" else TEMPLATE
    if saved == "template alone":
        (adapter / "chat_template.jinja").write_text(TEMPLATE)
    else:
        byte_tokenizer(chat_template=own).save_pretrained(adapter)
    prompt = prompt_of(llama_folder, tmp_path, peft_model=str(adapter))
    assert prompt.startswith("### Task" if own else "<s>[user]")


@pytest.mark.parametrize("file", ["chat_template.json", "processor_config.json"])
def test_a_template_that_only_the_processor_holds(file, tmp_path):
    folder = tiny_multimodal(tmp_path / "model", "mistral3", head_dim=8)
    (folder / "chat_template.jinja").unlink()
    (folder / file).write_text(json.dumps({"chat_template": TEMPLATE}))
    assert prompt_of(folder, tmp_path).startswith("### Task")
