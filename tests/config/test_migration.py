import errno
import json
import os

import pytest

from overt.config import migration
from tests.support.model_folders import GPT2, contents, model_folder, settings_of

LEGACY = {
    "zeta": "caf\u00e9",
    "num_beams": 4,
    "eos_token_id": 2,
    "prefix": " ",
    "bad_words_ids": None,
    "use_cache": False,
    "text_config": {"min_length": 5, "hidden_size": 8},
    "task_specific_params": {"sum": {"num_beams": 2}},
    "alpha": 1e-05,
}


@pytest.fixture
def migrate(overt_cli):
    return lambda *args: overt_cli("config", "migrate", *args)


def test_by_default_it_only_shows_the_diff(tmp_path, migrate):
    before = contents(model_folder(tmp_path, LEGACY))
    result = migrate(tmp_path)
    assert '-  "num_beams": 4' in result.out and '+  "num_beams": 4' in result.out
    assert (result.code, "--write" in result.err, contents(tmp_path)) == (0, True, before)


def test_it_moves_the_keys_keeps_the_rest_in_order_and_is_idempotent(tmp_path, migrate):
    before = settings_of(model_folder(tmp_path, LEGACY))
    assert migrate(tmp_path, "--write").code == 0
    rest = {
        key: value for key, value in LEGACY.items() if key not in ("num_beams", "bad_words_ids")
    }
    rest["text_config"] = {"hidden_size": 8}
    after = contents(tmp_path)
    assert after["config.json"].decode() == json.dumps(GPT2 | rest, indent=2) + "\n"
    moved = {"eos_token_id": 2, "min_length": 5, "num_beams": 4, "use_cache": False}
    assert json.loads(after["generation_config.json"]) == moved
    assert settings_of(tmp_path) == before
    assert settings_of(tmp_path, "sum").num_beams == 2
    again = migrate(tmp_path, "--write")
    assert (again.out, "nothing to move" in again.err, contents(tmp_path)) == ("", True, after)


def test_transformers_has_the_same_settings_afterwards(tmp_path, migrate):
    from transformers import AutoModelForSeq2SeqLM

    from tests.support.tiny_models import tiny_bart

    def in_transformers():
        config = AutoModelForSeq2SeqLM.from_pretrained(folder).generation_config.to_diff_dict()
        return {k: v for k, v in config.items() if k in vars(settings_of(None, None))}

    folder = tiny_bart(tmp_path / "bart")
    (folder / "generation_config.json").unlink(missing_ok=True)
    legacy = {"num_beams": 4, "max_length": 42, "force_bos_token_to_be_generated": True}
    model_folder(folder, json.loads((folder / "config.json").read_text()) | legacy)
    before = in_transformers()
    migrate(folder, "--write")
    assert "num_beams" not in (folder / "config.json").read_text()
    assert in_transformers() == before
    assert before["max_length"] == 42


def test_the_files_own_style_stays(tmp_path, migrate):
    (tmp_path / "config.json").write_bytes('{\r\n\t"top_k": 3,\r\n\t"a": "\u00e9"\r\n}'.encode())
    migrate(tmp_path, "--write")
    assert contents(tmp_path)["config.json"] == '{\r\n\t"a": "\u00e9"\r\n}'.encode()


def test_keys_that_agree_or_say_nothing_are_removed(tmp_path, migrate):
    legacy = {"num_beams": 4, "length_penalty": 2, "forced_eos_token_id": 2, "eos_token_id": 2}
    idle = {"top_k": 50, "max_length": 20, "min_length": 0, "num_beam_groups": 1}
    own = legacy | {"length_penalty": 2.0, "forced_eos_token_id": [2], "eos_token_id": [2, 7]}
    before = contents(model_folder(tmp_path, legacy | idle, generation_config=own))
    assert migrate(tmp_path, "--write").code == 0
    after = contents(tmp_path)
    assert json.loads(after["config.json"]) == GPT2 | {"eos_token_id": 2}
    assert after["generation_config.json"] == before["generation_config.json"]


def test_generate_config_json_becomes_the_file_that_transformers_reads(tmp_path, migrate):
    model_folder(tmp_path, {"num_beams": 4}, generate_config={"num_beams": 4, "min_length": 3})
    migrate(tmp_path, "--write")
    assert settings_of(tmp_path).explain()["min_length"].origin == "generation_config.json"


def test_files_that_disagree_are_refused_and_the_other_models_go_on(tmp_path, migrate):
    legacy = {"temperature": 0.3, "num_beams": 4}
    bad = model_folder(tmp_path / "bad", legacy, generation_config={"temperature": 0.7})
    good, before = model_folder(tmp_path / "good", legacy), contents(bad)
    result = migrate(bad, tmp_path / "missing", good, "--write")
    assert (result.code, contents(bad)) == (2, before)
    assert "temperature: 0.3 in config.json, 0.7 in generation_config.json" in result.err
    assert "num_beams: 4 in config.json, not set in generation_config.json" in result.err
    assert "2 of 3 models" in result.err
    assert "generation_config.json" in contents(good)


def test_a_move_that_would_change_a_setting_is_refused(tmp_path, migrate, monkeypatch):
    monkeypatch.setattr(migration, "_new_file", lambda stored: {})
    before = contents(model_folder(tmp_path, {"num_beams": 4, "num_beam_groups": 2}))
    assert "would change num_beams, num_beam_groups" in migrate(tmp_path, "--write").err
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_the_folder_as_it_was(tmp_path, migrate, monkeypatch):
    before, fsync = contents(model_folder(tmp_path, LEGACY)), os.fsync

    def full_after_the_first_file(descriptor):
        if (tmp_path / "generation_config.json").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", full_after_the_first_file)
    result = migrate(tmp_path, "--write")
    assert (result.code, "No space" in result.err, contents(tmp_path)) == (1, True, before)
