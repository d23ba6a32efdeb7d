"""Reads and writes one commit of a Hugging Face Hub repository, and translates the Hub's errors.

Whether a file exists is read from the commit's list of files, never from a failed download, so a
network failure cannot pass for a missing file. The list is cached for offline use.
"""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import huggingface_hub as hf
from huggingface_hub import constants, errors
from huggingface_hub.file_download import REGEX_COMMIT_HASH, repo_folder_name
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]  # httpx or httpx2

from overt.errors import InputError, MachineError, OvertError
from overt.files import read_json, write_atomic

logger = logging.getLogger("overt.config")

_TIMEOUT_SECONDS = 20
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


class UnknownModelError(InputError):
    """The Hub has no such repository, or hides it as a private one."""


@dataclass(frozen=True)
class Snapshot:
    """A repository at one commit."""

    repo_id: str
    commit: str
    listing: frozenset[str] | None = field(repr=False)
    """Every path in the commit; None when the Hub is out of reach and the cache has no list."""
    token: str | bool | None = field(default=None, repr=False)
    outage: str = ""
    """Why the Hub cannot be reached, so that only the cache is used; empty when online."""

    def find(self, path: str) -> Path | None:
        """The file in the cache, or None if the commit certainly has no such file."""
        if self.listing is not None and path not in self.listing:
            return None
        cached = hf.try_to_load_from_cache(self.repo_id, path, revision=self.commit)
        if isinstance(cached, str):
            return Path(cached)
        if self.listing is None and cached is hf._CACHED_NO_EXIST:
            return None
        if self.outage:
            doubt = f"whether it has {path}" if self.listing is None else f"what its {path} holds"
            raise MachineError(
                f"the cache of {self.repo_id} does not tell {doubt}, and {self.outage}",
                "run this once with the Hub in reach, or name a folder that holds the model",
            )
        with hub_errors(self.repo_id):
            return Path(
                hf.hf_hub_download(self.repo_id, path, revision=self.commit, token=self.token)
            )

    def paths(self) -> frozenset[str]:
        """The paths that are known to exist."""
        if self.listing is not None:
            return self.listing
        root = _cache_of(self.repo_id) / "snapshots" / self.commit
        return frozenset(p.relative_to(root).as_posix() for p in root.rglob("*") if p.is_file())


def open_snapshot(repo_id: str, revision: str | None, token: str | bool | None) -> Snapshot:
    """Pin `revision` to a commit. When the Hub is out of reach, the cached commit is taken."""
    if constants.HF_HUB_OFFLINE:
        return _cached_snapshot(repo_id, revision, token, "HF_HUB_OFFLINE is set")
    try:
        snapshot = current_snapshot(repo_id, revision, token)
    except MachineError as error:
        snapshot = _cached_snapshot(repo_id, revision, token, error.message)
        logger.warning("%s; using the cached commit %s", error.message, snapshot.commit[:12])
    return snapshot


def current_snapshot(repo_id: str, revision: str | None, token: str | bool | None) -> Snapshot:
    """Pin `revision` to the commit that the Hub names now."""
    # `resolve_revision` alone has no timeout, lists no files, and hides an outage from its caller.
    with hub_errors(repo_id, revision):
        info = hf.HfApi().model_info(
            repo_id, revision=revision, token=token, timeout=_TIMEOUT_SECONDS
        )
    if not REGEX_COMMIT_HASH.fullmatch(info.sha or "") or info.siblings is None:
        raise MachineError(f"the Hub named no commit and no files for {repo_id}")
    commit, paths = str(info.sha), sorted(file.rfilename for file in info.siblings)
    # Record both for offline use. A failure here, as in a read-only cache, only rules that out.
    with suppress(OvertError, errors.RevisionResolutionError), hub_errors(repo_id, revision):
        write_atomic(_listing_file(repo_id, commit), json.dumps(paths))
        if _cached_commit(repo_id, revision) != commit:
            hf.resolve_revision(repo_id, revision=revision, token=token)
    return Snapshot(repo_id, commit, frozenset(paths), token)


def full_id(repo_id: str, token: str | bool | None) -> str:
    """Prefix a bare repository name with the name of the user who is logged in."""
    if "/" in repo_id:
        return repo_id
    with hub_errors(repo_id, writing=True):
        return f"{hf.HfApi().whoami(token=token)['name']}/{repo_id}"


def create_repository(repo_id: str, *, private: bool | None, token: str | bool | None) -> None:
    with hub_errors(repo_id, writing=True):
        hf.HfApi().create_repo(repo_id, private=private, token=token, exist_ok=True)


def commit_texts(
    parent: Snapshot,
    texts: Mapping[str, str],
    message: str,
    *,
    revision: str | None,
    pull_request: bool,
    description: str = "",
) -> str:
    """Write `texts` in one commit, unless the branch has moved past `parent`. Returns its URL."""
    with hub_errors(parent.repo_id, revision, writing=True):
        made = hf.HfApi().create_commit(
            parent.repo_id,
            [hf.CommitOperationAdd(path, text.encode()) for path, text in texts.items()],
            commit_message=message,
            commit_description=description,
            revision=revision,
            create_pr=pull_request,
            parent_commit=parent.commit,
            token=parent.token,
        )
    return made.pr_url or made.commit_url


def find_pull_request(snapshot: Snapshot, title: str) -> str | None:
    """The URL of an open pull request with this title."""
    with hub_errors(snapshot.repo_id):
        requests = hf.HfApi().get_repo_discussions(
            snapshot.repo_id,
            discussion_type="pull_request",
            discussion_status="open",
            token=snapshot.token,
        )
        return next((request.url for request in requests if request.title == title), None)


@contextmanager
def hub_errors(
    repo_id: str, revision: str | None = None, *, writing: bool = False
) -> Iterator[None]:
    """Turn a refusal by the Hub into an `InputError`, and any failure into a `MachineError`."""
    try:
        yield
    except errors.LocalTokenNotFoundError:
        raise InputError(f"{repo_id} needs a token, and none is stored", _LOG_IN) from None
    except errors.HfHubHTTPError as error:
        raise _refusal(error, repo_id, revision, writing) from error
    except (httpx.HTTPError, OSError, json.JSONDecodeError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0] or type(error).__name__
        raise MachineError(
            f"the Hub could not be used for {repo_id} ({cause})",
            "check the network, HF_ENDPOINT and the disk, then try again",
        ) from error


def _refusal(
    error: errors.HfHubHTTPError, repo_id: str, revision: str | None, writing: bool
) -> OvertError:
    status = error.response.status_code
    if isinstance(error, errors.GatedRepoError):
        return InputError(
            f"{repo_id} is gated, and you have no access to it",
            f"accept its terms at {constants.ENDPOINT}/{repo_id}, then {_LOG_IN}",
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(
            f"{repo_id} has no revision {revision or 'main'}", "name a branch, a tag or a commit"
        )
    if writing and status in (401, 403):
        return InputError(
            f"you may not write to {repo_id} (HTTP {status})",
            f"{_LOG_IN}, with a token that can write; for another's model, open a pull request",
        )
    if status in (401, 403, 404) and not isinstance(error, errors.RemoteEntryNotFoundError):
        return UnknownModelError(
            f"{repo_id} is neither a folder nor a model that you can read on the Hub "
            f"(HTTP {status})",
            f"check the spelling; for a private model, {_LOG_IN}",
        )
    if status == 412:
        return MachineError(f"{repo_id} changed meanwhile, so nothing was written", "try again")
    reason = f": {error.server_message}" if error.server_message else ""
    return MachineError(f"the Hub answered HTTP {status} for {repo_id}{reason}", "try again later")


def _cached_snapshot(
    repo_id: str, revision: str | None, token: str | bool | None, outage: str
) -> Snapshot:
    commit = _cached_commit(repo_id, revision)
    if not REGEX_COMMIT_HASH.fullmatch(commit):
        raise MachineError(
            f"{repo_id} is not a folder, its revision {revision or 'main'} is not in the cache, "
            f"and {outage}",
            "check the name; check the network, HF_ENDPOINT and HF_HUB_OFFLINE",
        )
    return Snapshot(repo_id, commit, _cached_listing(repo_id, commit), token, outage)


def _cached_commit(repo_id: str, revision: str | None) -> str:
    """The commit that the cache has for `revision`, or "" if it has none."""
    try:
        return hf.resolve_revision(repo_id, revision=revision, local_files_only=True).resolved
    except errors.RevisionResolutionError:
        return ""


def _cached_listing(repo_id: str, commit: str) -> frozenset[str] | None:
    """The commit's cached list of files, as Overt or `hf download` stored it."""
    if (stored := _listing_file(repo_id, commit)).is_file():
        return frozenset(read_json(stored))
    try:
        return frozenset(file.path for file in hf.get_cached_repo_tree(repo_id, revision=commit))
    except errors.CachedRepoTreeNotFoundError:
        return None


def _cache_of(repo_id: str) -> Path:
    return Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=repo_id, repo_type="model"))


def _listing_file(repo_id: str, commit: str) -> Path:
    return _cache_of(repo_id) / ".overt" / f"{commit}.json"
