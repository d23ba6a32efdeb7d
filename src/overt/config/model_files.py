"""A model's files, in a folder or on the Hub, all from one commit."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from overt.config.run_record import ModelRecord


@dataclass(frozen=True)
class ModelFiles:
    """Get one from `open_model_files`."""

    name: str
    """A Hub id, or the absolute path of a folder."""
    commit: str | None = None
    """The Hub commit that the revision stood for; None for a folder."""
    subfolder: str = ""
    token: str | bool | None = field(default=None, repr=False)

    def find(self, filename: str) -> Path | None:
        """The file on this machine, or None if the model certainly has no such file."""
        if self.commit is None:
            path = Path(self.name, self.subfolder, filename)
            return path if path.is_file() else None
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import RemoteEntryNotFoundError

        try:
            return Path(
                hf_hub_download(
                    self.name,
                    filename,
                    subfolder=self.subfolder or None,
                    revision=self.commit,
                    token=self.token,
                )
            )
        except RemoteEntryNotFoundError:
            return None

    def read_json(self, filename: str) -> dict[str, Any] | None:
        path = self.find(filename)
        return None if path is None else dict(json.loads(path.read_bytes()))

    def record(self) -> ModelRecord:
        return ModelRecord(name=self.name, commit=self.commit)


def open_model_files(
    name: str | Path,
    revision: str | None = None,
    subfolder: str = "",
    token: str | bool | None = None,
) -> ModelFiles:
    """Find the folder, or pin the Hub revision to a commit. Downloads no weights."""
    if Path(name).is_dir():
        return ModelFiles(str(Path(name).resolve()), None, subfolder)
    from huggingface_hub import hf_hub_download

    config = hf_hub_download(str(name), "config.json", revision=revision, token=token)
    return ModelFiles(str(name), Path(config).parent.name, subfolder, token)
