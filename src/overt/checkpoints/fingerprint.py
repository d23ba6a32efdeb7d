"""A cheap hash of a model's folder, so that a resumed run notices another model.

It depends on content only, so a copy of the folder has the same hash. It leaves out unrelated
files, and generation configs, whose settings a run stores separately.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from overt.files import MIB, file_error, read_json
from overt.settings.transformers_keys import without_legacy_keys

_MODEL_FILES = (
    "*.safetensors",
    "*model*.bin",
    "*.h5",
    "*.msgpack",
    "*.gguf",
    "*.index.json",
    "adapter_config.json",
    "token*.json",
    "*tokens*.json",
    "vocab*",
    "merges.txt",
    "*.model",
    "*.spm",
    "*.tiktoken",
    "chat_template*",
    "modeling_*.py",
    "configuration_*.py",
    "tokenization_*.py",
)
_WHOLE_UP_TO = 64 * MIB
_PROBES = 2048
_PROBE_SIZE = 4096


def fingerprint(folder: Path) -> str:
    """Hash the weights, the tokenizer, the model's code and its architecture."""
    digest = hashlib.sha256(_architecture(folder / "config.json"))
    for path in sorted(
        {p for pattern in _MODEL_FILES for p in folder.glob(pattern) if p.is_file()}
    ):
        digest.update(path.name.encode(errors="surrogateescape") + _read_hash(path))
    return digest.hexdigest()[:32]


def fingerprint_of(paths: Iterable[Path]) -> str:
    """Hash the files of a model that has no folder, whatever their names."""
    return hashlib.sha256(b"".join(map(_read_hash, paths))).hexdigest()[:32]


def _read_hash(path: Path) -> bytes:
    try:
        return _content_hash(path)
    except OSError as error:
        raise file_error("read", str(path), error) from None


def _architecture(path: Path) -> bytes:
    """`config.json` without the keys that `overt config migrate` moves out of it."""
    config = read_json(path) if path.is_file() else {}
    kept = without_legacy_keys(config) if isinstance(config, dict) else config
    return json.dumps(kept, sort_keys=True).encode()


def _content_hash(path: Path) -> bytes:
    """Hash a file. Evenly spread blocks stand for a large one, as training changes all of it."""
    size = path.stat().st_size
    with path.open("rb") as stream:
        if size <= _WHOLE_UP_TO:
            return hashlib.file_digest(stream, "sha256").digest()
        digest = hashlib.sha256(str(size).encode())
        for probe in range(_PROBES):
            stream.seek((size - _PROBE_SIZE) * probe // (_PROBES - 1))
            digest.update(stream.read(_PROBE_SIZE))
        return digest.digest()
