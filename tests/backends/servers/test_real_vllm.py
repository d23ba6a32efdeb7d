"""The 135M model on a real vLLM, beside the torch backend. `.ci/vllm` runs these tests."""

import json
import os

import pytest

import overt
from overt.models.model import Model
from tests.support.processes import vllm_server

PYTHON = os.environ.get("OVERT_VLLM_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason=".ci/vllm runs this test")

BUDGET, CAP = 16, 40
CHAT = [{"role": "user", "content": "Write a Python function that reverses a string."}]
PROMPTS = ["def add(a, b):", 'def is_prime(n):\n    """Return True if n is prime."""', CHAT]
THINKING_SWITCH = "{% if enable_thinking and add_generation_prompt %}<think>\n{% endif %}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The model, with a template that can open reasoning."""
    from tests.support.gguf import smol_folder

    folder = tmp_path_factory.mktemp("smol")
    for file in smol_folder().iterdir():
        (folder / file.name).symlink_to(file)
    template = json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
    (folder / "chat_template.jinja").write_text(template + THINKING_SWITCH)
    return folder


@pytest.fixture(scope="module")
def url(folder, tmp_path_factory):
    # Each of these would show in the output unless every request overrides it.
    own = {"max_new_tokens": CAP, "repetition_penalty": 2, "temperature": 2}
    marks = {"reasoning_start_str": "<think>", "reasoning_end_str": "</think>"}
    flags = [
        "--override-generation-config",
        json.dumps(own),
        "--reasoning-config",
        json.dumps(marks),
    ]
    with vllm_server(PYTHON, folder, tmp_path_factory.mktemp("vllm"), *flags) as address:
        yield address


@pytest.fixture(scope="module")
def served(folder, url):
    with Model.from_pretrained(folder, base_url=url, max_new_tokens=BUDGET) as model:
        yield model


@pytest.fixture(scope="module")
def local(folder):
    with Model.from_pretrained(folder, max_new_tokens=BUDGET) as model:
        yield model


def told(completions):
    return [(c.text, c.reasoning, c.finish_reason, c.prompt_tokens) for c in completions]


@pytest.mark.parametrize(
    ("prompts", "settings"),
    [
        (PROMPTS, {}),
        (PROMPTS[1:], {"presence_penalty": 1.5, "frequency_penalty": 1.0}),
        (PROMPTS[1:2], {"repetition_penalty": 1.5}),
        ([[*CHAT, {"role": "assistant", "content": "```python\ndef"}]], {}),
        ([CHAT], {"chat": True, "chat_template_kwargs": {"enable_thinking": True}}),
    ],
    ids=["plain", "penalties", "repetition", "prefilled", "unfinished reasoning"],
)
def test_greedy_texts_equal_the_torch_backends(served, local, prompts, settings):
    assert told(served.generate(prompts, **settings)) == told(local.generate(prompts, **settings))


def test_humaneval_with_all_its_stop_strings_gives_the_torch_backends_texts(
    served, local, data_dir, tmp_path
):
    runs = [
        overt.evaluate(model, "humaneval", limit=3, output=tmp_path / name, generation_only=True)
        for name, model in (("served", served), ("local", local))
    ]
    ours, theirs = (told(sorted(run.completions(), key=lambda c: c.id)) for run in runs)
    assert ours == theirs
    assert len(runs[0].record.settings["stop_strings"].value) > 4
    assert runs[0].record.settings["backend"].value == "vllm"
    assert "refused_fields" not in runs[0].record.settings


@pytest.mark.parametrize("backend", ["vllm", "anthropic"])
def test_a_streamed_answer_is_the_same(served, folder, url, backend):
    """vLLM also speaks Anthropic's API, where the server's own repetition penalty holds."""
    with Model.from_pretrained(folder, backend=backend, base_url=url, stream=True) as other:
        made = other.generate(CHAT, max_new_tokens=BUDGET)
    penalty = 1.0 if backend == "vllm" else 2.0
    assert told(made) == told(served.generate(CHAT, repetition_penalty=penalty))


def test_logprobs_are_those_of_the_raw_logits(served, local):
    settings = {"repetition_penalty": 1.3, "max_new_tokens": 6, "logprobs": True}
    for ours, theirs in zip(
        *(m.generate(PROMPTS[1:], **settings) for m in (served, local)), strict=True
    ):
        assert ours.token_ids == theirs.token_ids
        assert ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-2)


def test_a_thinking_budget_closes_the_reasoning(served):
    thinking = {"chat": True, "chat_template_kwargs": {"enable_thinking": True}}
    [made] = served.generate(CHAT, thinking_budget=4, **thinking)
    assert made.text
    assert made.reasoning_tokens <= 4


def test_a_key_that_the_template_never_reads_is_refused(served):
    with pytest.raises(overt.ConfigError, match="never reads enable_thinkng"):
        served.generate(CHAT, chat=True, chat_template_kwargs={"enable_thinkng": False})


def test_special_tokens_can_be_kept(served, local):
    prompt = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nHello<|im_end|>\n"
    made = [
        m.generate(prompt, skip_special_tokens=False, max_new_tokens=3) for m in (served, local)
    ]
    assert told(made[0]) == told(made[1])
    assert "<|im_start|>" in made[0][0].text


def test_the_servers_cap_and_its_system_prompt_are_shown(served, folder, url):
    with Model.from_pretrained(folder, base_url=url, chat=True) as model:
        model.generate(CHAT, max_new_tokens=2 * CAP)
        entries = model.explain()
    assert entries["server_max_tokens"].value == CAP
    assert "You are a helpful AI assistant named SmolLM" in entries["chat_template"].note
