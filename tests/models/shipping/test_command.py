"""`overt config engines`, on folders that hold only config files."""

import json

import pytest

from tests.support.hub import stand_in_hub
from tests.support.model_folders import GPT2, model_folder
from tests.support.shipped_models import engines_report

TOKENS = {"</s>": 1, "<|im_end|>": 2, "<|eom_id|>": 3, "<stop>": 4}
AGREED = {"do_sample": True, "temperature": 1.0, "top_k": 20, "top_p": 1.0, "min_p": 0.0}
AGREED |= {"eos_token_id": 1}


def tokenizer(tokens, **more):
    added = {str(token_id): {"content": text} for text, token_id in tokens.items()}
    return {"eos_token": "</s>", "added_tokens_decoder": added, **more}


@pytest.fixture
def report(overt_cli, tmp_path):
    def report(generation, config=(), **files):
        files |= {} if generation is None else {"generation_config": generation}
        files.setdefault("tokenizer_config", tokenizer({"</s>": 1}))
        folder = model_folder(tmp_path / "model", {"vocab_size": 100, **dict(config)}, **files)
        return engines_report(overt_cli, folder)

    return report


def differences(report):
    """Those beside the length, which no file can make equal."""
    listed = report["differences"]
    return [f"{d['text']} {d['fix']}" for d in listed if d["about"] != "max_new_tokens"]


def of_engines(report, key):
    return [engine[key] for engine in report["engines"].values()]


def test_the_table_tells_what_is_taken_from_what_is_ignored_or_assumed(overt_cli, tmp_path):
    own = {"do_sample": False, "temperature": 0.6, "max_new_tokens": 512, "eos_token_id": 4}
    folder = model_folder(tmp_path, generation_config=own, tokenizer_config=tokenizer(TOKENS))
    out = overt_cli("config", "engines", folder).out
    lines = [" ".join(line.split()) for line in out.splitlines()]
    for row in (
        "in the file transformers vLLM SGLang llama.cpp",
        "decoding greedy sampling sampling sampling",
        "do_sample false false ignored ignored ignored",
        "temperature 0.6 unused 0.6 0.6 0.6",
        "top_k - unused off off 40 (default)",
        "max_new_tokens 512 512 512 ignored ignored",
        '1 "</s>" goes on stops stops stops',
        '4 "<stop>" stops stops stops goes on',
    ):
        assert row in lines
    assert 'Fix: set "eos_token_id": [1, 4].' in " ".join(lines)


@pytest.mark.parametrize(
    "mended",
    [
        {},
        {"top_k": 100},
        {"top_k": 1, "temperature": 0.6, "top_p": 0.9},
        {"temperature": 0.6, "min_p": 0.1, "sequence": "penalties;temp;top-k;top_p;min_p"},
        {"use_cache": False, "num_beams": 1, "min_length": 0, "bad_words_ids": None},
    ],
)
def test_a_file_that_follows_the_fixes_leaves_only_the_length(report, mended):
    assert differences(report(AGREED | mended)) == []


@pytest.mark.parametrize(
    ("change", "sentence"),
    [
        ({"do_sample": False}, "greedy in transformers; sampling in vLLM, SGLang and llama.cpp"),
        ({"num_beams": 4}, "beam search in transformers; sampling in"),
        ({"top_k": None}, "top_k is 50 in transformers; off in vLLM and SGLang; 40 in llama.cpp"),
        ({"top_k": 0}, "top_k of 0 is an error in SGLang. set a top_k of at least 1; 100 is"),
        ({"top_k": -1}, "top_k of -1 is an error in transformers."),
        ({"temperature": 0}, 'error in transformers. set "temperature": 1.0 and "top_k": 1'),
        ({"top_p": 0.9}, "SGLang applies top_p before top_k"),
        ({"top_p": 0.9, "min_p": 0.1}, "vLLM applies min_p before top_p"),
        ({"min_p": 0.1, "temperature": 0.5}, "llama.cpp applies min_p before temperature"),
        ({"sequence": "temperature"}, "top_k is 20 in transformers, vLLM and SGLang; off in llama"),
        ({"penalty_repeat": 1.2}, "off in transformers, vLLM and SGLang; 1.2 in llama.cpp"),
        ({"repetition_penalty": 1.1}, "the last 64 tokens in llama.cpp"),
        ({"presence_penalty": 1.5}, "Only vLLM reads presence_penalty"),
        ({"penalty_alpha": 0.6}, "Only transformers reads penalty_alpha"),
        ({"max_tokens": 9}, "No engine reads max_tokens"),
        ({"chat_template_kwargs": {"a": 1}}, "ignores the chat_template_kwargs of generation_"),
    ],
)
def test_each_difference_is_named(report, change, sentence):
    assert any(sentence in found for found in differences(report(AGREED | change)))


def test_a_legacy_temperature_counts_only_in_transformers_and_only_alone(report):
    legacy = {"do_sample": True, "temperature": 0.5}
    alone = report(None, legacy)
    assert [s["temperature"]["value"] for s in of_engines(alone, "settings")] == [0.5, 1, 1, 0.8]
    assert "run overt config migrate" in differences(alone)[0]
    [hidden] = differences(report(AGREED, legacy))
    assert hidden.startswith("No engine reads temperature from config.json")


def test_each_engine_gathers_its_own_end_tokens(report):
    tokens = tokenizer(TOKENS)
    found = report({"eos_token_id": 4}, {"eos_token_id": 9}, tokenizer_config=tokens)
    assert of_engines(found, "end_tokens") == [[4], [1, 4], [1, 3, 4, 9], [1, 2, 3]]


def test_llamacpp_goes_on_after_the_end_of_a_harmony_message(report):
    tokens = tokenizer({"</s>": 1, "<|end|>": 2, "<|return|>": 3, "<|call|>": 4})
    assert report(AGREED, tokenizer_config=tokens)["engines"]["llamacpp"]["end_tokens"] == [1, 3, 4]


def test_an_end_of_turn_that_no_config_lists_is_named(report):
    template = "{% for m in messages %}{{ m.content }}<stop>{% endfor %}"
    tokens = tokenizer({"</s>": 1, "<stop>": 4}, chat_template=template)
    [found] = differences(report(AGREED, tokenizer_config=tokens))
    assert '4 "<stop>" in transformers, vLLM, SGLang and llama.cpp' in found


def test_named_configs_and_their_template_variables_are_said_to_be_ignored(report):
    fast = {"temperature": 0.1, "chat_template_kwargs": {"enable_thinking": False}}
    found = report(AGREED, fast_generation_config=fast, wild_generation_config={"top_k": 0})
    named, variables = differences(found)
    assert "No engine reads a named config by itself: fast and wild." in named
    assert "ignores the chat_template_kwargs of fast, so" in variables


def test_a_secret_in_the_file_is_not_printed(report):
    assert "sk-123" not in json.dumps(report(AGREED | {"api_key": "sk-123"}))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(AGREED).encode("utf-8-sig"), "without a byte-order mark"),
        (json.dumps(AGREED).encode("utf-16"), "is not plain UTF-8"),
        (b'{"temperature": 0.6,}', "is not valid JSON"),
        (b'{"temperature": "0.6"}', 'temperature is "0.6"'),
        (b'{"top_k": 20.0}', "write a whole number"),
        (b'{"do_sample": "false"}', "write true or false"),
        (b'{"eos_token_id": "</s>"}', "write a token id"),
    ],
)
def test_a_file_that_engines_cannot_read_is_refused(overt_cli, tmp_path, content, message):
    (model_folder(tmp_path) / "generation_config.json").write_bytes(content)
    result = overt_cli("config", "engines", tmp_path)
    assert (result.code, result.out) == (2, "")
    assert message in result.err


def test_a_folder_without_a_model_is_refused(overt_cli, tmp_path):
    result = overt_cli("config", "engines", tmp_path)
    assert (result.code, "holds no model" in result.err) == (2, True)


def test_a_model_on_the_hub_is_read_without_its_weights(overt_cli, monkeypatch, tmp_path):
    files = {"config.json": GPT2, "generation_config.json": AGREED, "model.safetensors": "big"}
    with stand_in_hub(monkeypatch, tmp_path) as hub:
        hub.add("lab/model", files)
        found = engines_report(overt_cli, "lab/model")
    assert found["model"]["commit"]
    assert found["engines"]["vllm"]["settings"]["top_k"]["value"] == 20
    downloaded = {path.name for path in tmp_path.rglob("snapshots/*/*")}
    assert downloaded == {"config.json", "generation_config.json"}
