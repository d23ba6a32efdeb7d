"""The 135M model on a real llama-server, beside the same weights in transformers."""

import pytest

from overt.backends.servers.connection import Connection
from overt.errors import ConfigError, ServerError
from overt.models.model import Model, parts_of
from overt.records import Message
from overt.settings.groups import DecodeSettings
from tests.support.processes import llama_server, program

pytestmark = pytest.mark.slow

KEY = "not-a-real-key"
PROMPTS = [
    "def add(a, b):",
    'def is_prime(n):\n    """Return True if n is prime."""',
    "import os\n\n# Größe der Datei, in 1024er-Blöcken\ndef size(path):",
]
CHAT = [{"role": "user", "content": "Write a Python function that reverses a string."}]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    program("llama-server", "llamacpp")
    from tests.support.gguf import smol_folder, write_gguf

    folder = tmp_path_factory.mktemp("smol")
    gguf = write_gguf(smol_folder(), folder / "smol.gguf")
    flags = f"--ctx-size 1024 --parallel 4 --api-key {KEY} --cache-type-k f32 --cache-type-v f32"
    with llama_server(gguf, folder, *flags.split()) as address:
        yield address
    gguf.unlink()


@pytest.fixture
def model(url, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", KEY)
    with Model.from_pretrained("smol", base_url=url, max_new_tokens=16) as served:
        yield served


@pytest.fixture(scope="module")
def transformers_text():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from tests.support.gguf import SMOL

    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    network = AutoModelForCausalLM.from_pretrained(SMOL, dtype="float32")

    def write(prompt, **settings):
        if not isinstance(prompt, str):
            prompt = tokenizer.apply_chat_template(
                prompt, tokenize=False, add_generation_prompt=True
            )
        inputs = tokenizer(prompt, return_tensors="pt")
        ids = network.generate(**inputs, max_new_tokens=16, do_sample=False, **settings)
        return tokenizer.decode(ids[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)

    return write


def test_greedy_text_equals_pytorchs(model, transformers_text):
    prompts = [*PROMPTS, CHAT]
    assert [c.text for c in model.generate(prompts)] == [transformers_text(p) for p in prompts]


def test_the_penalty_reaches_back_beyond_the_servers_own_window(model, transformers_text):
    prompt = "def add(a, b):\n    return a + b\n" + "# 1\n" * 30 + "def add("
    [made] = model.generate(prompt, repetition_penalty=1.5)
    assert made.text == transformers_text(prompt, repetition_penalty=1.5)


def test_the_server_reports_our_sampling_values(model, monkeypatch):
    answers, send = [], Connection.send
    monkeypatch.setattr(Connection, "send", lambda *a: answers.append(send(*a)) or answers[-1])
    chosen = {"temperature": 0.3, "top_k": 7, "top_p": 0.8, "min_p": 0.02, "typical_p": 0.9}
    model.generate("a", **chosen, repetition_penalty=1.2, stop_strings=["\ndef"], max_new_tokens=2)
    model.generate("a", max_new_tokens=1)
    sampled, greedy = (a["generation_settings"] for a in answers if "generation_settings" in a)
    wanted = chosen | {"repeat_penalty": 1.2, "n_predict": 2}
    assert {name: sampled[name] for name in wanted} == pytest.approx(wanted)
    assert sampled["samplers"] == ["penalties", "temperature", "top_k", "top_p", "min_p", "typ_p"]
    assert sampled["stop"] == ["\ndef"]
    neutral = {"temperature": 0, "top_k": 0, "top_p": 1, "min_p": 0, "typical_p": 1}
    assert {name: greedy[name] for name in neutral} == neutral


def test_the_server_is_recognised_and_its_own_values_are_traced_to_it(model):
    told = {name: e.value for name, e in model.explain().items() if e.source == "server"}
    wanted = {"backend": "llamacpp", "context_size": 256, "served_model_name": "smol.gguf"}
    assert told.items() >= {**wanted, "precision": None}.items()


def test_a_last_assistant_message_is_continued(model, transformers_text):
    start = "```python\ndef"
    head = parts_of(model)[1].render(
        (Message(**CHAT[0]),), model.generation_config, DecodeSettings()
    )
    [made] = model.generate([*CHAT, {"role": "assistant", "content": start}])
    assert made.text == transformers_text(head.text + start)


def test_a_stream_gives_the_same_text_and_the_raw_logprobs(model, url):
    settings = {"max_new_tokens": 6, "logprobs": True}
    [plain] = model.generate(PROMPTS[0], **settings)
    with Model.from_pretrained("smol", base_url=url, stream=True) as other:
        [streamed] = other.generate(PROMPTS[0], temperature=0.3, top_k=1, **settings)
    assert (streamed.text, streamed.token_ids) == (plain.text, plain.token_ids)
    assert streamed.logprobs == pytest.approx(plain.logprobs, abs=1e-2)
    assert len(plain.logprobs) == 6
    assert min(plain.logprobs) < -0.1


def test_a_key_that_the_servers_template_never_reads_is_refused(model):
    with pytest.raises(ConfigError, match="never reads enable_thinking"):
        model.generate(CHAT, chat=True, chat_template_kwargs={"enable_thinking": False})


def test_a_wrong_key_fails_at_once(url, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", "wrong")
    with pytest.raises(ServerError, match=r"(?s)answered 401.*LLAMA_API_KEY"):
        Model.from_pretrained("smol", base_url=url)


def test_the_openai_dialect_gets_the_same_texts(model, url):
    plain = {"backend": "openai", "api_key_env": "LLAMA_API_KEY", "max_new_tokens": 16}
    prompts, stops = [PROMPTS[0], CHAT], ["\nclass", "\ndef", "\n#", "\n@", "\nprint", "```"]
    with Model.from_pretrained("smol", base_url=url, **plain) as other:
        texts = [[c.text for c in m.generate(prompts, stop_strings=stops)] for m in (model, other)]
    assert texts[0] == texts[1]
    assert texts[0][0] == "\n    return a + b\n"
