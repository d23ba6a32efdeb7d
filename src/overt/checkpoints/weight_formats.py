"""Recognises weights that were saved for another program, and says how to run them."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from overt.errors import InputError

_THEN = "then pass --base_url, its name on the server as --model, and --generation_config none"
_GGUF = (
    "GGUF",
    "pass --backend llamacpp with the .gguf file as --model, and Overt starts llama-server; "
    "for a server that is already running, pass --base_url",
)
_SERVE = f"name the model that it was converted from; or serve it with an OpenAI-style API, {_THEN}"
_MLX = ("MLX", f"name the model that it was converted from; or run mlx_lm.server, {_THEN}")
_BY_SUFFIX = {
    **dict.fromkeys((".gguf", ".ggml", ".llamafile"), _GGUF),
    **dict.fromkeys((".onnx", ".onnx_data", ".ort"), ("ONNX", _SERVE)),
    **dict.fromkeys((".tflite", ".litertlm"), ("LiteRT", _SERVE)),
    **dict.fromkeys((".mlpackage", ".mlmodel", ".mlmodelc"), ("Core ML", _SERVE)),
    ".engine": ("TensorRT", _SERVE),
    ".pte": ("ExecuTorch", _SERVE),
    ".nemo": ("NeMo", _SERVE),
    ".npz": _MLX,
}
_BY_NAME = {"openvino_model.xml": ("OpenVINO", _SERVE), "mlc-chat-config.json": ("MLC", _SERVE)}
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")
_READABLE = re.compile(r"(.*/)?([^/]*\.safetensors|pytorch_model[^/]*\.bin)(\.index\.json)?")
_TAGGED = re.compile(r"[\w.-]+(/[\w.-]+)*:[\w.-]+")
"""How Ollama and llama.cpp name a model: `qwen3:8b`, or `owner/model-GGUF:Q4_K_M`."""


def foreign_name_error(path: Path) -> InputError | None:
    """The error for a model's name that is one file of weights or a server's tag, if it is."""
    suffix, is_file = path.suffix.lower(), os.path.isfile(path)  # noqa: PTH113
    if foreign := _GGUF if starts_as_gguf(path) else _BY_SUFFIX.get(suffix):
        return InputError(
            f"{path} names a file in {foreign[0]} format, which this backend cannot load",
            foreign[1],
        )
    if is_file and suffix in _WEIGHT_SUFFIXES and not (path.parent / "config.json").exists():
        adapter = (path.parent / "adapter_config.json").exists()
        return InputError(
            f"{path} holds only weights, but a model also needs its config.json and tokenizer",
            f"it is an adapter: name its base model, and pass --peft_model {path.parent}"
            if adapter
            else "load the weights into their model, call save_pretrained on it and on its "
            "tokenizer, and name that folder",
        )
    if not is_file and _TAGGED.fullmatch(path.as_posix()):
        return InputError(
            f"{path} is no folder or Hub id, but has the form of a name in Ollama or llama.cpp",
            "pass --base_url with that server's address; for a branch on the Hub, use --revision",
        )
    return None


def refuse_other_formats(
    model: str, paths: Sequence[str], config: Mapping[str, Any] | None
) -> None:
    """Refuse a folder or repository, with files at `paths`, whose weights only others can read."""
    quantization = (config or {}).get("quantization")
    if isinstance(quantization, Mapping) and {"bits", "group_size"} <= quantization.keys():
        foreign: tuple[str, str] | None = _MLX
    elif any(map(_READABLE.fullmatch, paths)):
        foreign = None
    else:
        files = map(PurePosixPath, paths)
        known = (_BY_NAME.get(file.name) or _BY_SUFFIX.get(file.suffix.lower()) for file in files)
        foreign = next(filter(None, known), None)
    if foreign:
        raise InputError(
            f"{model} holds weights in {foreign[0]} format, which this backend cannot load",
            foreign[1],
        )


def starts_as_gguf(path: Path) -> bool:
    """Ollama keeps its GGUF files without a suffix."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):  # noqa: PTH113
        return False
    with path.open("rb") as stream:
        return stream.read(4) == b"GGUF"
