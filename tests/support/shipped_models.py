"""One tiny model with the config files that people ship, to compare engines on."""

import json
import shutil

from tests.support.tiny_models import END_ID, byte_tokenizer, tiny_llama

ADDED = ("<|im_end|>", "<|eom_id|>", "<|file_sep|>", "<stop>")
IM_END, EOM, FILE_SEP, STOP = range(264, 268)
SAMPLING = {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.9, "min_p": 0.1}

CASES = {
    "no file": (None, {}),
    "legacy keys": (None, SAMPLING | {"max_length": 9, "eos_token_id": [STOP, IM_END]}),
    "newer legacy keys": (None, {"max_new_tokens": 5, "presence_penalty": 1.5}),
    "no end token in the file": ({"do_sample": True}, {"eos_token_id": STOP, "top_k": 7}),
    "a temperature without do_sample": ({"temperature": 0.3, "eos_token_id": STOP}, {}),
    "every filter": (
        SAMPLING
        | {"repetition_penalty": 1.1, "presence_penalty": 1.5, "max_new_tokens": 5}
        | {"eos_token_id": [END_ID, STOP], "chat_template_kwargs": {"enable_thinking": False}},
        {},
    ),
    "one candidate": ({"do_sample": True, "top_k": 1}, {}),
    "temperature 0": ({"do_sample": True, "temperature": 0.0}, {}),
    "temperature 3": ({"do_sample": True, "temperature": 3.0}, {}),
    "top_k 0": ({"do_sample": True, "top_k": 0}, {}),
    "top_k -1": ({"do_sample": True, "top_k": -1}, {}),
    "top_k of the vocabulary": ({"do_sample": True, "top_k": STOP + 1}, {}),
    "top_p 0 in greedy decoding": ({"temperature": 0.0, "top_p": 0.0}, {}),
    "no new tokens": ({"max_new_tokens": 0}, {}),
    "a sequence": (SAMPLING | {"sequence": "temperature;min_p;top_k"}, {}),
}
"""By name: generation_config.json or None, and more keys of config.json."""


def base_model(path):
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(list(ADDED), special_tokens=True)
    return tiny_llama(path, tokenizer=tokenizer)


def shipped(base, path, case):
    """A copy of `base` with the files of that case."""
    generation, more = CASES[case]
    shutil.copytree(base, path, ignore=shutil.ignore_patterns("generation_config.json"))
    config = json.loads((base / "config.json").read_text())
    (path / "config.json").write_text(json.dumps(config | more))
    if generation is not None:
        (path / "generation_config.json").write_text(json.dumps(generation))
    return path


def engines_report(overt_cli, model, *flags):
    result = overt_cli("config", "engines", model, "--json", *flags)
    assert result.code == 0, result.err
    return json.loads(result.out)
