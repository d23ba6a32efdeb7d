"""Reads a user's rows from a data set on the Hugging Face Hub, and notes its commit."""

import re
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from overt.errors import InputError, MachineError, OvertError, require_extra
from overt.tasks.own_file.sources import Rows, RowSource

PREFIX = "hf:"

_SPEC = re.compile(
    r"hf:(?P<repository>[\w.-]+/[\w.-]+)(?:(?::(?P<subset>[^:@]+))?:(?P<split>[\w.]+))?"
    r"(?:@(?P<revision>.+))?"
)
_COMMIT = re.compile("[0-9a-f]{40}")
_FORMS = "write hf:OWNER/NAME, hf:OWNER/NAME:SPLIT or hf:OWNER/NAME:SUBSET:SPLIT, and any @REVISION"


class HubRows(RowSource):
    """One split of a data set. The cache, the token and the offline mode of `datasets` apply."""

    def __init__(self, spec: str) -> None:
        if not (parts := _SPEC.fullmatch(spec)):
            raise InputError(f"{spec} does not name a data set on the Hub", _FORMS)
        self._repository, self._subset, self._split, self._revision = parts.groups()
        self.name = "-".join(filter(None, [self._repository.split("/")[1], *parts.group(2, 3)]))
        self.spec = self.label = spec

    def read(self, columns: Collection[str]) -> Rows:
        return self._loaded[0]

    def provenance(self) -> dict[str, str]:
        _, split, commit = self._loaded
        return {
            "spec": f"{self.spec.partition('@')[0]}@{commit}",
            "data_version": commit,
            "edition": f"split {split} at commit {commit[:12]}",
        }

    @cached_property
    def _loaded(self) -> tuple[Rows, str, str]:
        """The rows, their split and their commit."""
        require_extra("datasets", "datasets")
        from datasets import load_dataset_builder
        from datasets.exceptions import DatasetsError

        if Path(self._repository).is_dir():
            raise InputError(
                f"the folder {self._repository} here would be read in place of {self.spec}",
                "work in another folder, or pass the path of one of its files",
            )
        try:
            builder = load_dataset_builder(self._repository, self._subset, revision=self._revision)
            commit = self._checked(Path(builder.cache_dir).name)
            builder.download_and_prepare()
            split = self._chosen(list(builder.info.splits))
            return builder.as_dataset(split), split, commit
        except OvertError:
            raise
        except (DatasetsError, FileNotFoundError, ValueError, RuntimeError) as error:
            cause = f"{error} {error.__cause__ or ''}".strip()
            fix = f"{_FORMS}; a private or gated data set needs HF_TOKEN"
            raise InputError(f"cannot load {self.spec}: {cause}", fix) from error
        except OSError as error:
            raise MachineError(
                f"cannot download {self.spec}: {error}",
                "load it once where the Hub is in reach, or pass the path of a copy",
            ) from error

    def _checked(self, commit: str) -> str:
        """Refuse the cache's latest copy, which `datasets` gives for any revision when offline."""
        if _COMMIT.fullmatch(self._revision or "") and commit != self._revision:
            raise MachineError(
                f"{self.spec} is out of reach, and the latest cached copy is of {commit}",
                "try again where the Hub is in reach",
            )
        return commit

    def _chosen(self, splits: list[str]) -> str:
        split = self._split or (splits[0] if len(splits) == 1 else "test")
        if split not in splits:
            raise InputError(
                f"{self._repository} has no split called {split}",
                f"write hf:{self._repository}:SPLIT with one of {', '.join(splits)}",
            )
        return split
