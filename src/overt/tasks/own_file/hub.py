"""Reads a user's rows from a data set on the Hugging Face Hub, and notes its commit."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from overt.errors import InputError, MachineError, require_extra
from overt.tasks.own_file.sources import RowSequence, RowSource

PREFIX = "hf:"

_SPEC = re.compile(
    r"hf:(?P<repository>[\w.-]+/[\w.-]+)(?:(?::(?P<subset>[^:@]+))?:(?P<split>[\w.]+))?"
    r"(?:@(?P<revision>.+))?"
)
_FORMS = "write hf:OWNER/NAME, hf:OWNER/NAME:SPLIT or hf:OWNER/NAME:SUBSET:SPLIT, and any @REVISION"


class HubRows(RowSource):
    """One split of a data set. The cache, the token and the offline mode of `datasets` apply."""

    def __init__(self, spec: str) -> None:
        if not (parts := _SPEC.fullmatch(spec)):
            raise InputError(f"{spec} does not name a data set on the Hub", _FORMS)
        self._repository, self._subset, self._split, self._revision = parts.groups()
        self.name = "-".join(filter(None, [self._repository.split("/")[1], *parts.group(2, 3)]))
        self.spec = self.label = spec

    def read(self, columns: Collection[str]) -> RowSequence:
        return self._loaded[0]

    def provenance(self) -> dict[str, str]:
        _, part, commit = self._loaded
        return {
            "spec": f"{self.spec.partition('@')[0]}@{commit}",
            "data_version": commit,
            "edition": f"{part} at commit {commit[:12]}",
        }

    @cached_property
    def _loaded(self) -> tuple[RowSequence, str, str]:
        """The rows, which part of the data set they are, and their commit."""
        require_extra("datasets", "datasets")
        from datasets import load_dataset_builder
        from datasets.packaged_modules.cache.cache import Cache

        if Path(self._repository).is_dir():
            raise InputError(
                f"the folder {self._repository} here would be read in place of {self.spec}",
                "work in another folder, or pass the path of one of its files",
            )
        with self._explained():
            builder = load_dataset_builder(self._repository, self._subset, revision=self._revision)
            # Without the Hub, `datasets` gives the copy that it cached last, for any revision.
            if isinstance(builder, Cache) and not builder.hash.startswith(self._revision or ""):
                raise ConnectionError(f"the cache has the commit {builder.hash}")
            builder.download_and_prepare()
        split, subset = self._chosen(list(builder.info.splits)), builder.config.name
        part = f"split {split}" + ("" if subset == "default" else f" of {subset}")
        return builder.as_dataset(split), part, builder.hash

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Tell a wrong name from a fault of the network. The libraries raise many types."""
        from datasets.exceptions import DatasetsError

        try:
            yield
        except Exception as error:
            cause = "; ".join(str(part) for part in (error, error.__cause__) if part is not None)
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status in (401, 403, 404) or isinstance(error, DatasetsError | ValueError):
                fix = f"{_FORMS}; a private or gated data set needs HF_TOKEN"
                raise InputError(f"cannot load {self.spec}: {cause}", fix) from error
            raise MachineError(
                f"cannot load {self.spec}: {cause}",
                "load it once where the Hub is in reach, or pass the path of a copy",
            ) from error

    def _chosen(self, splits: list[str]) -> str:
        split = self._split or (splits[0] if len(splits) == 1 else "test")
        if split not in splits:
            raise InputError(
                f"{self._repository} has no split called {split}",
                f"write hf:{self._repository}:SPLIT with one of {', '.join(splits)}",
            )
        return split
