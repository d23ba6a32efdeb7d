"""Helpers for calling transformers: locate files, silence its output, and explain errors."""

import errno
import logging
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from overt.checkpoints.model_files import ModelFiles
from overt.errors import InputError, MachineError, OvertError
from overt.settings.layers import Entry
from overt.settings.loading import LoadSettings

log = logging.getLogger(__name__)

_LONGEST_NOTICE = 600
_SAID_BY_OVERT = re.compile(r"LOAD REPORT|generation flags|fix_mistral_regex|is deprecated")
"""Overt checks the weights' names, the generation config and Mistral's pattern by itself."""
_FETCH_ARGUMENTS = (
    *("token", "cache_dir", "local_files_only", "force_download", "proxies", "code_revision"),
)


def location(files: ModelFiles, settings: LoadSettings) -> dict[str, Any]:
    """The arguments that make a `from_pretrained` read exactly these files."""
    fetching = {k: v for k, v in settings.automodel_kwargs.items() if k in _FETCH_ARGUMENTS}
    return {
        "revision": files.commit,
        "subfolder": files.subfolder,
        "token": files.token,
        "trust_remote_code": settings.trust_remote_code,
        **fetching,
    }


class _Quiet:
    """Silences transformers while any thread is inside.

    While it generates, its warnings speak of defaults that Overt does not use. Its progress bars
    garble Overt's. `LoadingNotices` passes on what it says while it loads.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._before: tuple[int, Any] = (0, None)

    def __enter__(self) -> None:
        theirs = import_module("transformers.utils.logging")
        with self._lock:
            if not self._inside:
                self._before = theirs.get_verbosity(), theirs.set_tqdm_hook(_no_bar)
                if theirs.get_verbosity() == theirs.WARNING:
                    theirs.set_verbosity_error()
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        theirs = import_module("transformers.utils.logging")
        with self._lock:
            self._inside -= 1
            if not self._inside:
                theirs.set_verbosity(self._before[0])
                theirs.set_tqdm_hook(self._before[1])


def _no_bar(factory: Any, args: tuple[Any, ...], options: Mapping[str, Any]) -> Any:
    return factory(*args, **{**options, "disable": True})


quiet = _Quiet()


class LoadingNotices(logging.Handler):
    """Collects transformers' warnings, which are all that it says of some changes to a model."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._notices: dict[str, None] = {}

    def emit(self, record: logging.LogRecord) -> None:
        notice = " ".join(record.getMessage().split())[:_LONGEST_NOTICE]
        if notice not in self._notices and not _SAID_BY_OVERT.search(notice):
            self._notices[notice] = None
            log.warning("transformers says: %s", notice)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Take the place of transformers' own handlers. Enter it inside `reading`."""
        theirs = import_module("transformers.utils.logging").get_logger()
        before = theirs.level, theirs.handlers, theirs.propagate
        theirs.handlers, theirs.propagate = [self], False
        theirs.setLevel(logging.WARNING)
        # Otherwise only the first model of a sweep would get some of the warnings.
        theirs.warning_once.cache_clear()
        try:
            yield
        finally:
            theirs.setLevel(before[0])
            theirs.handlers, theirs.propagate = before[1:]

    def entries(self, name: str) -> dict[str, Entry]:
        return {name: Entry(list(self._notices), "model", "transformers")} if self._notices else {}


@contextmanager
def reading(what: str, hint: str) -> Iterator[None]:
    """Load `what` quietly, and turn any failure into an `InputError` or a `MachineError`."""
    try:
        with quiet:
            yield
    except OvertError:
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{what} needs the Python code that comes with the model",
                "read that code, then pass --trust_remote_code",
            ) from error
        message = f"cannot load {what}: {summary(error)}"
        if is_out_of_memory(error):
            hint = "free some memory, or pass --precision bfloat16"
            raise MachineError(message, hint) from error
        if _is_download_failure(error):
            raise MachineError(message, "check the network and the disk, and try again") from error
        raise InputError(message, hint) from error


def summary(error: BaseException) -> str:
    """Another library's error on one line."""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text[:400]}" if text else type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed. Only CUDA has a class for that, so check the message too."""
    words = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
    worded = isinstance(error, RuntimeError) and any(word in str(error).lower() for word in words)
    return worded or isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


def no_memory(error: BaseException) -> MachineError:
    return MachineError(
        f"there is not enough memory even for one sample: {summary(error)}",
        "free some memory, lower --max_new_tokens, or pass --precision bfloat16",
    )


def _is_download_failure(error: BaseException | None) -> bool:
    """Whether a download failed. transformers raises the same `OSError` for a missing file."""
    from huggingface_hub.errors import LocalEntryNotFoundError
    from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

    while error is not None:
        status = getattr(getattr(error, "response", None), "status_code", 0)
        if isinstance(error, httpx.TransportError | LocalEntryNotFoundError | ConnectionError):
            return True
        if status == 429 or status >= 500 or getattr(error, "errno", None) == errno.ENOSPC:
            return True
        error = error.__cause__
    return False
