"""Downloads that try again, go on where they broke off, and show their progress."""

import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from overt.errors import MachineError

log = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_BYTES = 2**31
_TIMEOUT_SECONDS = 30
_ATTEMPTS = 5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 120.0
_SECONDS_BETWEEN_REPORTS = 5.0


class HubFile(NamedTuple):
    """A file of a data set on the Hub. `HF_ENDPOINT`, `HF_TOKEN` and the Hub's cache apply."""

    repository: str
    revision: str
    name: str

    def cached(self) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        path = try_to_load_from_cache(
            self.repository, self.name, revision=self.revision, repo_type="dataset"
        )
        return Path(path) if isinstance(path, str) else None

    def download(self, megabytes: int) -> Path:
        """The Hub's client resumes a broken transfer, and draws the progress bar."""
        from huggingface_hub import constants, hf_hub_download

        def attempt() -> str:
            return hf_hub_download(
                self.repository, self.name, repo_type="dataset", revision=self.revision
            )

        if constants.HF_HUB_OFFLINE:
            raise _offline(self.name)
        log.info("Downloading %s of %s (%d MB)", self.name, self.repository, megabytes)
        return Path(_retried(attempt, self.name))


def download(url: str, part: Path, name: str) -> None:
    """Complete the file `part`, which may hold the start of `url` from an earlier try."""
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):
        raise _offline(name)
    log.info("Downloading %s", url)
    _retried(lambda: _fetch_rest(url, part, name), name)


def _fetch_rest(url: str, part: Path, name: str) -> None:
    import httpx2

    held = part.stat().st_size if part.exists() else 0
    # A range counts the bytes that are sent, so they must not be compressed.
    headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={held}-"} if held else {})}
    with httpx2.stream(
        "GET", url, headers=headers, follow_redirects=True, timeout=_TIMEOUT_SECONDS
    ) as response:
        if response.status_code == 416:  # Nothing is left. The hash will tell if it is right.
            return
        response.raise_for_status()
        with part.open("ab" if response.status_code == 206 else "wb") as file:
            total = file.tell() + int(response.headers.get("content-length", 0))
            reported = time.monotonic()
            for chunk in response.iter_bytes():
                if file.tell() > _MOST_BYTES:
                    raise OSError("the server sends more than any benchmark file holds")
                file.write(chunk)
                if time.monotonic() - reported >= _SECONDS_BETWEEN_REPORTS:
                    reported, of = time.monotonic(), f" of {total / 1e6:.1f}" if total else ""
                    log.info("%s: %.1f%s MB", name, file.tell() / 1e6, of)


def _retried(attempt: Callable[[], T], name: str) -> T:
    import httpx2
    from huggingface_hub.utils import httpx  # type: ignore[attr-defined]  # httpx or httpx2
    from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt

    def is_temporary(error: BaseException) -> bool:
        cause = _root_cause(error)
        if response := getattr(cause, "response", None):
            return response.status_code in (408, 429) or response.status_code >= 500
        return isinstance(cause, httpx2.TransportError | httpx.TransportError)

    def pause(state: RetryCallState) -> float:
        cause = _root_cause(state.outcome.exception() if state.outcome else None)
        asked = getattr(getattr(cause, "response", None), "headers", {}).get("retry-after", "")
        seconds = float(asked) if asked.isdecimal() else _FIRST_PAUSE * 2**state.attempt_number
        return min(seconds, _LONGEST_PAUSE)

    def announce(state: RetryCallState) -> None:
        why = _describe(state.outcome.exception() if state.outcome else None)
        log.warning("%s: %s; trying again in %g s", name, why, state.upcoming_sleep)

    retrying = Retrying(
        retry=retry_if_exception(is_temporary),
        stop=stop_after_attempt(_ATTEMPTS),
        wait=pause,
        before_sleep=announce,
        reraise=True,
    )
    try:
        return retrying(attempt)
    except (httpx2.HTTPError, httpx.HTTPError, OSError) as error:
        raise MachineError(f"cannot download {name}: {_describe(error)}") from error


def _root_cause(error: BaseException | None) -> BaseException | None:
    """The Hub's client wraps a failed request in an error of its own."""
    wraps = isinstance(error, OSError) and not hasattr(error, "response") and error.__cause__
    return wraps or error


def _describe(error: BaseException | None) -> str:
    cause = _root_cause(error)
    if response := getattr(cause, "response", None):
        return f"the server answered {response.status_code} {response.reason_phrase}"
    return str(cause).strip().partition("\n")[0] or type(cause).__name__


def _offline(name: str) -> MachineError:
    return MachineError(f"{name} is not on this machine, and HF_HUB_OFFLINE is set")
