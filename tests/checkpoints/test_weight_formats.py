"""Weights that were saved for another program are refused, with the way to run them."""

import json

import pytest

from overt.checkpoints.hub import Snapshot
from tests.support.scripted import write_model


@pytest.fixture
def refusal(overt_cli):
    def run(model):
        result = overt_cli("generate", "--model", model, "x")
        assert result.code == 2
        return result.err

    return run


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("coder-q4.gguf", b"", "llama-server"),
        ("sha256-0a1b", b"GGUF\3\0\0\0", "llama-server"),
        ("model.onnx", b"", "ONNX"),
        ("model.safetensors", b"", "save_pretrained"),
        ("last.ckpt", b"", "save_pretrained"),
    ],
)
def test_a_single_file(name, content, advice, tmp_path, refusal):
    (tmp_path / name).write_bytes(content)
    assert advice in refusal(tmp_path / name)


@pytest.mark.parametrize("name", ["qwen3:8b", "owner/coder-GGUF:Q4_K_M", "owner/coder/q4.gguf"])
def test_a_name_that_a_server_would_take(name, refusal):
    assert "--base_url" in refusal(name)


def test_a_hub_repository_of_gguf_files(monkeypatch, refusal):
    listed = Snapshot("owner/coder-GGUF", "a" * 40, frozenset({"README.md", "Q4/part-1.gguf"}))
    monkeypatch.setattr("overt.checkpoints.hub.open_snapshot", lambda *_: listed)
    assert "llama-server" in refusal("owner/coder-GGUF")


@pytest.mark.parametrize(
    ("file", "config", "advice"),
    [
        ("q4.gguf", {}, "llama-server"),
        ("onnx/model.onnx", {}, "ONNX"),
        ("model.safetensors", {"quantization": {"bits": 4, "group_size": 64}}, "mlx_lm.server"),
        ("model.safetensors", {"quantization_config": {"quant_method": "awq"}}, "with awq"),
        ("model.safetensors", {"quantization_config": {"quant_method": "exl2"}}, "--base_url"),
    ],
)
def test_a_folder_with_a_config(file, config, advice, tmp_path, refusal):
    path = write_model(tmp_path) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).touch()
    assert advice in refusal(tmp_path)
