"""A model's files, in a folder or on the Hub, all from one commit."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from overt.checkpoints.fingerprint import fingerprint
from overt.checkpoints.weight_formats import foreign_name_error
from overt.errors import ConfigError, InputError, OvertError, suggestion
from overt.files import MAX_TOKENIZER, AnyPath, read_json
from overt.run_record import ModelRecord
from overt.settings.layers import Entry

if TYPE_CHECKING:
    from overt.checkpoints.hub import Snapshot

_VOCABULARY_FILES = frozenset(
    {"tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt", "tekken.json"}
)
_TOKENIZER_SUFFIXES = (".json", ".model", ".txt", ".jinja")


@dataclass(frozen=True)
class ModelFiles:
    """Finds and reads a model's files, wherever they are. Made by `open_model_files`."""

    name: str
    """A Hub id, or the absolute path of a folder."""
    commit: str | None = None
    """The Hub commit that the revision stood for; None for a folder."""
    subfolder: str = ""
    token: str | bool | None = field(default=None, repr=False)
    snapshot: "Snapshot | None" = field(default=None, repr=False, compare=False)
    adapter: "ModelFiles | None" = None
    """The PEFT adapter that goes on top of the model."""

    def with_adapter(self, name: str | None) -> "ModelFiles":
        """These files with the adapter of that name, unless they have it already."""
        if name is None or self.adapter:
            return self
        return replace(self, adapter=open_model_files(name, token=self.token))

    def has_vocabulary(self) -> bool:
        """Whether these files, without any adapter's, hold a tokenizer."""
        return not _VOCABULARY_FILES.isdisjoint(self.filenames())

    @property
    def tokenizer_files(self) -> "ModelFiles":
        """Where the tokenizer is. One that was saved with an adapter is what it was trained on."""
        return self.adapter if self.adapter and self.adapter.has_vocabulary() else self

    def origin(self, filename: str) -> str:
        """How the settings table names the file."""
        return filename

    def has(self, filename: str) -> bool:
        return self.find(filename) is not None

    def find(self, filename: str) -> Path | None:
        """The file on this machine, or None if the model certainly has no such file."""
        if self.snapshot:
            return self.snapshot.find(self.inside(filename))
        path = Path(self.name, self.inside(filename))
        # A broken link is a file that cannot be read, not a file that the model lacks.
        return path if os.path.lexists(path) else None

    def read_json(self, filename: str, max_size: int = MAX_TOKENIZER) -> dict[str, Any] | None:
        """The object in the file, or None if there is no such file."""
        path = self.find(filename)
        if path is None:
            return None
        content = read_json(path, label=self.label(filename), max_size=max_size)
        if not isinstance(content, dict):
            raise ConfigError(
                f"{self.label(filename)} does not hold a JSON object", "restore that file"
            )
        return content

    def filenames(self) -> list[str]:
        """The names of the known files in the folder that holds `config.json`."""
        if self.snapshot is None:
            return sorted(p.name for p in Path(self.name, self.subfolder).glob("*") if p.is_file())
        paths = map(PurePosixPath, self.snapshot.paths())
        return sorted(p.name for p in paths if p.parent == PurePosixPath(self.subfolder))

    def paths(self) -> list[str]:
        """The known files in that folder and the folders directly inside it."""
        if self.snapshot is None:
            top = Path(self.name, self.subfolder)
            return sorted(p.relative_to(top).as_posix() for p in (*top.glob("*"), *top.glob("*/*")))
        paths = map(PurePosixPath, self.snapshot.paths())
        top_path = PurePosixPath(self.subfolder)
        return sorted(str(p.relative_to(top_path)) for p in paths if top_path in p.parents[:2])

    def inside(self, filename: str) -> str:
        """The file's path from the top of the folder or repository."""
        return PurePosixPath(self.subfolder, filename).as_posix()

    def label(self, filename: str = "") -> str:
        """How messages name the file, or the model."""
        return PurePosixPath(self.name, self.subfolder, filename).as_posix()

    def record(self) -> ModelRecord:
        """The model's identity: its commit, or a fingerprint of its folder."""
        if self.commit:
            return ModelRecord(name=self.name, commit=self.commit)
        return ModelRecord(name=self.name, fingerprint=fingerprint(Path(self.name, self.subfolder)))

    def adapter_entries(self) -> dict[str, Entry]:
        """An adapter's commit or fingerprint, which tells it from another of the same name."""
        record = self.record()
        facts = {"peft_commit": record.commit, "peft_fingerprint": record.fingerprint}
        if self.has_vocabulary():
            facts["tokenizer"] = "the adapter's"
        return {name: Entry(fact, "model", record.name) for name, fact in facts.items() if fact}

    def download(self) -> None:
        """Put an adapter and its tokenizer into one folder here, for another program to read."""
        for filename in self.filenames():
            if filename.startswith("adapter_") or filename.endswith(_TOKENIZER_SUFFIXES):
                self.find(filename)


def open_model_files(
    name: AnyPath, revision: str | None = None, subfolder: str = "", token: str | bool | None = None
) -> ModelFiles:
    """Find the folder, or pin the Hub revision to a commit. Downloads no file."""
    if not os.fspath(name):
        raise InputError("the model's name is empty", "name a folder or a model on the Hub")
    subfolder = subfolder.strip("/")
    path = Path(name).expanduser()
    if os.path.isdir(path):  # noqa: PTH112, as `Path.is_dir` raises for a name that is too long
        files = ModelFiles(str(path.resolve()), None, subfolder)
        if revision not in (None, "main"):
            raise InputError(
                f"revision is {revision}, but {name} is a folder, which has no revisions",
                "remove the revision, or name the model on the Hub",
            )
    elif isinstance(name, str) and not os.path.lexists(path) and is_hub_id(name):
        files = _open_on_hub(name, revision, subfolder, token)
    else:
        raise foreign_name_error(path) or _no_folder(path)
    if subfolder and not files.filenames():
        raise InputError(f"{name} has no files in a subfolder {subfolder}", "check the subfolder")
    return files


def is_hub_id(name: str) -> bool:
    """Whether `name` has the form of a Hub id. It imports huggingface_hub, which is slow."""
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(name)
    except HFValidationError:
        return False
    return True


def _open_on_hub(
    name: str, revision: str | None, subfolder: str, token: str | bool | None
) -> ModelFiles:
    from overt.checkpoints.hub import open_snapshot

    try:
        snapshot = open_snapshot(name, revision, token)
    except OvertError as error:
        if foreign := foreign_name_error(Path(name)):
            raise type(error)(error.message, foreign.hint) from error
        if not isinstance(error, InputError):
            raise
        if near := _similar_folder(Path(name)):
            raise InputError(error.message, f"did you mean the folder {near}?") from error
        raise
    return ModelFiles(name, snapshot.commit, subfolder, token, snapshot)


def _no_folder(path: Path) -> InputError:
    if os.path.isfile(path):  # noqa: PTH113
        return InputError(
            f"{path} is a file, but a model is a folder or an id on the Hub",
            f"name the folder, as in {path.parent}",
        )
    near = _similar_folder(path)
    fix = f"did you mean {near}?" if near else "name a folder, or a Hub id such as owner/model"
    return InputError(f"there is no folder {path}", fix)


def _similar_folder(path: Path) -> Path | None:
    try:
        folders = {p.name.lower(): p for p in path.parent.iterdir() if any(p.glob("*config.json"))}
    except OSError:
        return None
    return folders.get(suggestion(path.name, folders) or "")
