"""`overt serve` over a model in its own process."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import overt
from tests.support.chat_models import TURNS
from tests.support.endpoints import BASH, serving, user
from tests.support.tiny_models import tiny_llama

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_llama(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def local(folder, tmp_path_factory):
    output = tmp_path_factory.mktemp("serve") / "out"
    with serving(output, "--model", folder, "--chat_template", TURNS) as served:
        yield served


def test_greedy_replies_at_once_are_those_of_transformers(local, folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder)

    def theirs(question, budget):
        inputs = tokenizer.apply_chat_template(
            [user(question)], chat_template=TURNS, add_generation_prompt=True, return_tensors="pt"
        )
        ids = model.generate(**inputs, do_sample=False, max_new_tokens=budget)
        return tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)

    def ours(question, budget):
        if len(question) % 2:
            return local.chat([user(question)], max_tokens=budget).choices[0].message.content
        chunks = local.chat([user(question)], max_tokens=budget, stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    questions, budgets = [f"Question {'x' * n}" for n in range(12)], [8, 8, 12] * 4
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(ours, questions, budgets))
    assert replies == list(map(theirs, questions, budgets))
    assert len(set(replies)) > 1


def test_a_seeds_samples_are_those_of_generate(local, folder):
    with overt.Model.from_pretrained(folder, temperature=1.0, max_new_tokens=8) as model:
        seeded = [reply.text for reply in model.generate("def", seed=5, n_samples=3)]

    def complete(prompt, **fields):
        fields |= {"model": "m", "prompt": prompt, "temperature": 1.0, "max_tokens": 8}
        return [choice.text for choice in local.client.completions.create(**fields).choices]

    assert complete("def", seed=5, n=3) == seeded
    assert len(set(seeded)) == 3


def test_one_clients_mistake_is_its_400_alone(local):
    with pytest.raises(openai.BadRequestError) as overflow:
        local.chat([user("x" * 5000)])
    assert overflow.value.code == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError, match="tools"):
        local.chat([user("a")], tools=[BASH])  # This template has no place for them.
    with pytest.raises(openai.BadRequestError, match="reasoning_effort"):
        local.chat([user("a")], reasoning_effort="high")
    assert local.chat([user("a")], max_tokens=2).usage.completion_tokens == 2


def test_a_model_without_a_chat_template_serves_plain_completions(tmp_path, overt_cli):
    folder = tiny_llama(tmp_path / "base")
    (folder / "chat_template.jinja").unlink()
    with serving(tmp_path / "out", "--model", folder) as served:
        assert served.post("/completions", json={"prompt": "def"}).status_code == 200
        with pytest.raises(openai.BadRequestError, match="has no chat template"):
            served.chat([user("a")])
    assert "only /v1/completions will work" in served.log.read_text()
    flags = ["--port", 0, "--system_prompt", "Be brief", "--output", tmp_path / "other"]
    assert "has no chat template" in overt_cli("serve", "--model", folder, *flags).err
