"""JSON requests to one server: keys, bounded retries, and errors that say what to do."""

import json
import logging
import os
import re
import threading
import time
from email.utils import parsedate_to_datetime
from http.client import HTTPException, HTTPMessage, responses
from typing import Any

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt
from tenacity.wait import wait_random_exponential

from overt.backends.servers.dialect import Dialect, Json
from overt.backends.servers.wire import (
    Received,
    Unreachable,
    Wire,
    events_in,
    parsed,
    secrets_pattern,
)
from overt.errors import InputError, ServerError
from overt.settings.loading import LoadSettings
from overt.settings.secrets import HIDDEN

logger = logging.getLogger(__name__)

_BACKOFF = wait_random_exponential(multiplier=1, min=0.5, max=30)
_LONGEST_PAUSE = 120.0
_NO_CREDIT = re.compile(r"insufficient_quota|billing_hard_limit|billing_error|credit balance")


class RequestFailed(ServerError):
    """A request got no usable answer."""

    status: int | None = None
    detail: str = ""
    """What the server said, without secrets."""
    param: str = ""
    """The field that the server blames, if it names one apart from its message."""
    code: str = ""
    """The error's name, if the server gives one."""
    pause: float | None = None
    """Seconds that the server asked us to wait."""
    retryable: bool = False
    """The same request may work in a moment."""
    fatal: bool = False
    """Any other request would fail in the same way."""


def read_key(settings: LoadSettings) -> str | None:
    """The key in the variable that `api_key_env` names."""
    key = os.environ.get(settings.api_key_env or "", "").strip()
    if settings.api_key_env and not key:
        # The message leaves the name out, in case the user typed the key itself there.
        raise InputError(
            "the environment variable that api_key_env names is not set",
            "export MY_KEY=..., and pass its name, not the key: --api_key_env MY_KEY",
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError(
            f"the key in {settings.api_key_env} holds characters that no key has",
            "export the key again",
        )
    return key or None


class Connection:
    """Sends JSON to the routes under `root`. Safe to use from several threads."""

    def __init__(self, root: str, settings: LoadSettings, dialect: Dialect) -> None:
        self._root, self._settings, self._dialect = root, settings, dialect
        self._key = read_key(settings)
        self._keys = {self._key or ""}
        self._secrets = secrets_pattern(settings, self._keys)
        self._slots = threading.BoundedSemaphore(settings.max_requests)
        self._quiet_until = 0.0
        self._wire = Wire(settings, dialect.headers(self._key, settings.base_url or ""))

    def send(
        self, route: str, body: Json | None = None, give_up: threading.Event | None = None
    ) -> Json:
        """The answer to a GET, or to a POST of `body`. Setting `give_up` ends the retries."""
        try:
            return self._send_once(self._root + route, body)
        except RequestFailed as failure:
            return self._retry(failure, self._root + route, body, give_up or threading.Event())

    def _retry(
        self, first: RequestFailed, url: str, body: Json | None, ended: threading.Event
    ) -> Json:
        """Go on after a failed first attempt, which is made without the cost of `Retrying`."""
        failures = [first]

        def attempt() -> Json:
            if failures:
                raise failures.pop()
            return self._send_once(url, body)

        def sleep(seconds: float) -> None:
            if ended.wait(seconds):
                raise RequestFailed("the request was given up")

        retrying = Retrying(
            retry=retry_if_exception(lambda e: isinstance(e, RequestFailed) and e.retryable),
            stop=stop_after_attempt(1 + self._settings.max_retries),
            wait=_pause,
            sleep=sleep,
            before_sleep=self._announce_retry,
            reraise=True,
        )
        return retrying(attempt)

    def ask(self, route: str, body: Json | None = None) -> Json | None:
        """As `send`, but None if the server lacks the route."""
        try:
            return self.send(route, body)
        except RequestFailed as failure:
            if failure.status in (404, 405, 501):
                return None
            raise

    def glance(self, route: str) -> Json:
        """The answer to one GET of a route beside `/v1`, or {} after any failure."""
        try:
            return self._send_once(self._root.removesuffix("/v1") + route, None)
        except RequestFailed:
            return {}

    def hide(self, secrets: list[str]) -> None:
        """Keep `secrets`, which requests will carry, out of the server's words too."""
        self._keys = self._keys.union(secrets)
        self._secrets = secrets_pattern(self._settings, self._keys)

    def quoted(self, text: str) -> str:
        """A server's words as one short line without secrets."""
        words = self._secrets.sub(HIDDEN, text).split()
        return "".join(filter(str.isprintable, " ".join(words)[:500]))

    def close(self) -> None:
        self._wire.close()

    def _send_once(self, url: str, body: Json | None) -> Json:
        try:
            with self._slots:
                received = self._wire.exchange(url, body)
        except (OSError, HTTPException) as error:
            raise self._no_answer(url, error) from None
        if not 200 <= received.status < 300:
            raise self._refusal(url, received)
        whole = parsed(received.text)
        parts: list[Any] = [whole] if whole is not None else events_in(received.text)
        for part in parts or [None]:
            if not isinstance(part, dict) or part.get("error") or part.get("object") == "error":
                raise self._unusable(url, received, part)
        return parts[0] if whole is not None else self._dialect.join(parts)

    def _no_answer(self, url: str, error: Exception) -> RequestFailed:
        if isinstance(error, TimeoutError):
            # The server may still be at work on it, so the same request would only add load.
            return RequestFailed(
                f"{url} gave no whole answer in {self._settings.request_timeout:g} seconds",
                "raise --request_timeout, or lower --max_requests",
            )
        cause = self.quoted(str(error)) or type(error).__name__
        untrusted = "CERTIFICATE_VERIFY_FAILED" in cause
        failure = RequestFailed(
            f"cannot reach {url}: {cause}",
            "if you trust that server, name its certificate in SSL_CERT_FILE"
            if untrusted
            else "check that the server is running, and that --base_url is its address",
        )
        failure.retryable = not untrusted
        failure.fatal = isinstance(error, Unreachable)
        return failure

    def _unusable(self, url: str, received: Received, part: object) -> RequestFailed:
        """The failure of an answer that began with 200. A gateway puts the true status inside."""
        if isinstance(part, dict):
            received = received._replace(text=json.dumps({"error": part.get("error") or part}))
            code = _error_in(received.text).get("code")
            if isinstance(code, int) and 400 <= code < 600:
                return self._refusal(url, received._replace(status=code))
        failure = RequestFailed(
            f"{url} gave an answer that cannot be used: {self._detail(received)}",
            "check --base_url and --backend, and the server's log",
        )
        failure.status, failure.detail = received.status, self._detail(received)
        failure.code = str(_error_in(received.text).get("code") or "")
        return failure

    def _refusal(self, url: str, received: Received) -> RequestFailed:
        status, detail = received.status, self._detail(received)
        pause = _retry_after(received.headers)
        final_hint = ""
        if status < 500 and _NO_CREDIT.search(received.text):
            final_hint = "add credit to the account, or raise its quota"
        elif pause is not None and pause > _LONGEST_PAUSE:
            final_hint = f"try again in {pause:.0f} seconds, as it asks"
        hint = final_hint or self._hint(status, detail)
        failure = RequestFailed(f"{url} answered {status}: {detail}", hint)
        failure.status, failure.detail, failure.pause = status, detail, pause
        error = _error_in(received.text)
        failure.param = error["param"] if isinstance(error.get("param"), str) else ""
        failure.code = str(error.get("code") or "")
        failure.fatal = bool(final_hint) or status < 400 or status in (401, 402, 403, 404, 405, 501)
        advice = received.headers.get("x-should-retry", "").lower()
        transient = not failure.fatal and (status in (408, 409, 429) or status >= 500)
        failure.retryable = not final_hint and {"true": True, "false": False}.get(advice, transient)
        return failure

    def _hint(self, status: int, detail: str) -> str:
        if status in (401, 403):
            if self._key:
                return f"check the key in {self._settings.api_key_env}, and any --extra_headers"
            return (
                f"put the server's key in a variable such as {self._dialect.key_env}, and name "
                "that with --api_key_env; a gateway may need --extra_headers"
            )
        if status < 400:
            return "the server redirects; pass its final address as --base_url"
        if status in (404, 405, 501):
            return (
                "check --base_url, --backend and the model's name (--served_model_name); "
                "a model that only chats needs --chat"
            )
        if status in (402, 429):
            return "lower --max_requests, raise --max_retries, or check your quota"
        if status >= 500:
            return "see the server's log"
        if re.search(r"\bstream(ing)?\b", detail, re.IGNORECASE):
            return "remove --stream" if self._settings.stream else "pass --stream"
        return "change what the server names"

    def _detail(self, received: Received) -> str:
        """The server's error message, which each server nests in its own way."""
        detail = parsed(received.text) or received.text
        if isinstance(detail, list) and len(detail) == 1:
            detail = detail[0]
        for key in ("error", "message", "detail"):
            if isinstance(detail, dict) and detail.get(key):
                detail = detail[key]
        told = detail if isinstance(detail, str) else json.dumps(detail)
        # OpenRouter passes its provider's own message on beside its own.
        metadata = _error_in(received.text).get("metadata")
        if isinstance(metadata, dict) and isinstance(metadata.get("raw"), str):
            told += f": {metadata['raw']}"
        return self.quoted(told) or responses.get(received.status, "")

    def _announce_retry(self, state: RetryCallState) -> None:
        """Warn of a retry, once per pause, as the requests in flight tend to fail together."""
        if time.monotonic() < self._quiet_until:
            return
        self._quiet_until = time.monotonic() + state.upcoming_sleep
        logger.warning(
            "%s (retry %d of %d in %.1f s)",
            _failure_of(state).message,
            state.attempt_number,
            self._settings.max_retries,
            state.upcoming_sleep,
        )


def _error_in(text: str) -> Json:
    """The error object of an answer, or {}."""
    answer = parsed(text)
    error = answer.get("error", answer) if isinstance(answer, dict) else None
    return error if isinstance(error, dict) else {}


def _failure_of(state: RetryCallState) -> RequestFailed:
    failure = state.outcome and state.outcome.exception()
    assert isinstance(failure, RequestFailed)
    return failure


def _pause(state: RetryCallState) -> float:
    asked = _failure_of(state).pause
    return _BACKOFF(state) if asked is None else asked


def _retry_after(headers: HTTPMessage) -> float | None:
    """The seconds to wait, from a header that holds milliseconds, seconds or a date."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if (value := headers.get(name, "")).replace(".", "", 1).isdecimal():
            return float(value) / per_second
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
