"""Models' files spell "off" as the tools that wrote them do."""

import json

import pytest

from tests.support.scripted import write_model


@pytest.mark.parametrize(
    ("name", "written", "meant"),
    [
        *(("top_k", written, 0) for written in (-1, -1.0, False, "none")),
        *(("top_p", written, 1.0) for written in (-1, 0)),
        ("min_p", -1, 0.0),
        ("typical_p", 0, 1.0),
        ("repetition_penalty", 0, 1.0),
        ("no_repeat_ngram_size", -1, 0),
        ("num_beams", 0, 1),
        ("max_new_tokens", -1, 256),
        ("max_length", 0, None),
        ("bos_token_id", -1, None),
        ("eos_token_id", -1, [2]),
        ("eos_token_id", [5, -1], [5]),
        ("forced_eos_token_id", -1, []),
        ("stop_strings", "", []),
        ("stop_strings", "none", ["none"]),
        ("bad_words_ids", [[]], []),
    ],
)
def test_a_spelling_of_off_is_read_as_off(name, written, meant, tmp_path, overt_cli):
    model = write_model(tmp_path, **{name: written, "force_words_ids": [], "max_time": 0})
    result = overt_cli("config", "show", model, "--json")
    assert json.loads(result.out)["settings"][name]["value"] == meant


@pytest.mark.parametrize("wrong", [{"top_p": 0}, {"top_k": 2.5}, {"temperature": -1}])
def test_a_value_of_unclear_meaning_is_still_refused(wrong, tmp_path, overt_cli):
    result = overt_cli("config", "show", write_model(tmp_path, do_sample=True, **wrong))
    assert result.code == 2
    assert f"{next(iter(wrong))} is" in result.err
