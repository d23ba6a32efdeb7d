import shutil

import pytest

from overt.checkpoints import fingerprint
from overt.checkpoints.model_files import open_model_files
from overt.config.generation_config import GenerationConfig
from overt.config.migration import plan_migration
from overt.errors import InputError
from tests.support.model_folders import model_folder, settings_of


@pytest.fixture
def model(tmp_path):
    folder = model_folder(tmp_path / "model", {"num_beams": 2}, tokenizer={"version": "1"})
    (folder / "model.safetensors").write_bytes(bytes(2**16))
    return folder


def fingerprint_of(folder):
    return open_model_files(folder).record().fingerprint


def test_the_fingerprint_survives_a_copy_a_saved_config_and_a_migration(model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy", copy_function=shutil.copyfile)
    GenerationConfig(top_k=3).save_pretrained(copy, "narrow")
    plan_migration(open_model_files(copy)).write()
    (copy / "README.md").write_text("notes")
    assert fingerprint_of(copy) == fingerprint_of(model)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("model.safetensors", bytes(2**15) + b"\1" + bytes(2**15 - 1)),
        ("tokenizer.json", b'{"version": "2"}'),
        ("chat_template.jinja", b"{{ messages }}"),
        ("config.json", b'{"model_type": "gpt2", "n_positions": 9}'),
    ],
    ids=["weights", "tokenizer", "template", "architecture"],
)
def test_the_fingerprint_notices_another_model(model, name, content):
    before = fingerprint_of(model)
    (model / name).write_bytes(content)
    assert fingerprint_of(model) != before


def test_a_large_file_is_probed_all_over(model, monkeypatch):
    monkeypatch.setattr(fingerprint, "_WHOLE_UP_TO", 100)
    monkeypatch.setattr(fingerprint, "_PROBES", 8)
    seen = set()
    for start in range(0, 2**16, 2**14):
        weights = bytes(start) + b"\1" * 2**14
        (model / "model.safetensors").write_bytes(weights.ljust(2**16, b"\0"))
        seen.add(fingerprint_of(model))
    assert len(seen) == 4


def test_a_wrong_folder_is_explained(model, tmp_path):
    (tmp_path / "adapter").mkdir()
    (tmp_path / "adapter" / "adapter_config.json").write_text("{}")
    for place, message in {
        str(tmp_path / "modle"): f"no folder .*\n.*did you mean {model}",
        model / "config.json": "is a file",
        tmp_path: "holds no model",
        tmp_path / "adapter": "--peft_model",
        "x" * 5000: "no folder",
    }.items():
        with pytest.raises(InputError, match=message):
            settings_of(place)


def test_a_folder_has_subfolders_but_no_revisions(model):
    assert open_model_files(model.parent, subfolder="model").find("config.json").parent == model
    with pytest.raises(InputError, match="no files in a subfolder other"):
        open_model_files(model, subfolder="other")
    with pytest.raises(InputError, match="no revisions"):
        open_model_files(model, revision="v2")
