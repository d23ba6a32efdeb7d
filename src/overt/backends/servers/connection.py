"""JSON requests to one server: keys, bounded retries, and errors that say what to do."""

import json
import logging
import os
import re
import time
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from functools import partial
from urllib.parse import unquote, unquote_plus

import httpx2
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt
from tenacity.wait import wait_random_exponential

from overt.backends.servers.callers import Caller, Listener
from overt.backends.servers.dialect import Dialect, Json
from overt.backends.servers.line import StaleConnection
from overt.backends.servers.streams import error_in, parsed, read_body
from overt.backends.servers.wire import OpenResponse, Wire
from overt.errors import InputError, ServerError
from overt.settings.addressing import query_secrets
from overt.settings.loading import LoadSettings
from overt.settings.secrets import HIDDEN

logger = logging.getLogger(__name__)

_ANYONE = Caller()
_BACKOFF = wait_random_exponential(multiplier=1, min=0.5, max=30)
_LONGEST_PAUSE = 120.0
_NO_CREDIT = re.compile(
    r"insufficient_quota|billing_hard_limit|billing_error|credit balance"
    r"|spend_limit_reached|specified (workspace )?API usage limits"
)
_WAIT_IN_THE_BODY = re.compile(r"(?:retryDelay\W{1,8}|Please retry in )(\d+(?:\.\d+)?)s")
_STATUS_OF_ERROR = {
    "context_length_exceeded": 400,
    **dict.fromkeys(("rate_limit_error", "rate_limit_exceeded", "insufficient_quota"), 429),
    **dict.fromkeys(("api_error", "server_error"), 500),
    "timeout_error": 504,
    "overloaded_error": 529,
}
"""By the code or the type of an error inside a stream."""
_NO_CONNECTION = (
    *(httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError),
    *(httpx2.InvalidURL, UnicodeError),  # The host's name is malformed.
)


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
        self._secrets = _secrets_pattern(settings, self._keys)
        self._quiet_until = 0.0
        self._wire = Wire(settings, dialect.headers(self._key, settings.base_url or ""))

    def send(
        self,
        route: str,
        body: Json | None = None,
        caller: Caller = _ANYONE,
        listener: Listener | None = None,
    ) -> Json:
        """The answer to a GET, or to a POST of `body`."""

        def sleep(seconds: float) -> None:
            if not caller.sleep(seconds):
                raise RequestFailed("the request was given up")

        def may_retry(error: BaseException) -> bool:
            is_too_late = caller.has_left or (listener and listener.has_passed_on)
            return isinstance(error, RequestFailed) and error.retryable and not is_too_late

        send_once = partial(self._send_once, self._root + route, body, caller, listener)
        try:
            return send_once()  # Most requests need no retry, and so need not pay for its setup.
        except RequestFailed as failure:
            unreported = [failure]

        def attempt() -> Json:
            if unreported:
                raise unreported.pop()
            return send_once()

        retrying = Retrying(
            retry=retry_if_exception(may_retry),
            stop=stop_after_attempt(1 + self._settings.max_retries),
            wait=_pause,
            sleep=sleep,
            before_sleep=self._announce_retry,
            reraise=True,
        )
        return retrying(attempt)

    def request_optional(
        self, route: str, body: Json | None = None, caller: Caller = _ANYONE
    ) -> Json:
        """As `send`, but {} if the server lacks the route."""
        try:
            return self.send(route, body, caller)
        except RequestFailed as failure:
            if failure.status in (404, 405, 501):
                return {}
            raise

    def get_ignoring_errors(self, route: str) -> Json:
        """The answer to one GET of a route beside `/v1`, or {} after any failure."""
        try:
            return self._send_once(self._root.removesuffix("/v1") + route, None, _ANYONE)
        except RequestFailed:
            return {}

    def hide(self, secrets: list[str]) -> None:
        """Keep `secrets`, which requests will carry, out of the server's words too."""
        self._keys = self._keys.union(secrets)
        self._secrets = _secrets_pattern(self._settings, self._keys)

    def quoted(self, text: str) -> str:
        """A server's words as one short line without secrets."""
        words = self._secrets.sub(HIDDEN, text).split()
        return "".join(filter(str.isprintable, " ".join(words)[:500]))

    def close(self) -> None:
        self._wire.close()

    def _send_once(
        self, url: str, body: Json | None, caller: Caller, listener: Listener | None = None
    ) -> Json:
        try:
            with self._wire.exchange(url, body, caller.abandoned) as exchange:
                response, chunks, _ = exchange
                if not response.is_success:
                    refusal = parsed(b"".join(chunks).decode("utf-8-sig", "replace"))
                    if body and (reply := self._dialect.as_reply(body, refusal)):
                        return reply
                    raise self._refusal(url, response.status_code, response.headers, refusal)
                answer = read_body(chunks)
                if not isinstance(answer, Iterator):
                    return self._usable(url, body, response, answer)
                return self._dialect.join(self._events(url, body, exchange, answer, listener))
        except (httpx2.HTTPError, *_NO_CONNECTION) as error:
            raise self._no_answer(url, error) from None

    def _events(
        self,
        url: str,
        body: Json | None,
        exchange: OpenResponse,
        parts: Iterator[object],
        listener: Listener | None,
    ) -> Iterator[Json]:
        """The events of a stream, which may take any time while they keep coming."""
        if listener:
            listener.restart()
        for part in parts:
            event = self._usable(url, body, exchange.response, part)
            if listener:
                listener.add(event)
            exchange.restart_clock()
            yield event

    def _no_answer(self, url: str, error: Exception) -> RequestFailed:
        if isinstance(error, httpx2.ReadTimeout | httpx2.WriteTimeout):
            # The server may still be at work on it, so the same request would only add load.
            return RequestFailed(
                f"{url} gave no whole answer, and no further part of a stream, "
                f"in {self._settings.request_timeout:g} seconds",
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
        if isinstance(error, StaleConnection):  # As llama.cpp's is after each stream.
            failure.pause = 0
        failure.fatal = isinstance(error, _NO_CONNECTION)
        return failure

    def _usable(self, url: str, body: Json | None, response: httpx2.Response, part: object) -> Json:
        """Return an answer or an event that came with status 200, unless it reports an error.

        A gateway, or a stream that had already begun, gives the true status inside.
        """
        if isinstance(part, dict):
            kind = part.get("type")
            if kind == "response.failed":
                part = {"error": error_in(part.get("response")) or "the response failed"}
            elif not part.get("error") and "error" not in (kind, part.get("object")):
                return part
        if body and (reply := self._dialect.as_reply(body, part)):
            return reply
        error = error_in(part)
        code = error.get("code")
        status = _STATUS_OF_ERROR.get(str(code)) or _STATUS_OF_ERROR.get(str(error.get("type")))
        if isinstance(code, int) and 400 <= code < 600:
            status = code
        if status:
            raise self._refusal(url, status, response.headers, part)
        detail = self._detail(part) or "it is empty"
        failure = RequestFailed(
            f"{url} gave an answer that cannot be used: {detail}",
            "check --base_url and --backend, and the server's log",
        )
        failure.status, failure.detail, failure.code = response.status_code, detail, str(code or "")
        raise failure

    def _refusal(
        self, url: str, status: int, headers: httpx2.Headers, answer: object
    ) -> RequestFailed:
        detail = self._detail(answer) or httpx2.codes.get_reason_phrase(status)
        body = json.dumps(answer)
        if (pause := _retry_after(headers)) is None:  # Gemini sends no such header.
            pause = max(map(float, _WAIT_IN_THE_BODY.findall(body)), default=0) or None
        final_hint = ""
        if status < 500 and _NO_CREDIT.search(body):
            final_hint = "add credit to the account, or raise its quota or spending limit"
        elif pause is not None and pause > _LONGEST_PAUSE:
            final_hint = f"try again in {pause:.0f} seconds, as it asks"
        hint = final_hint or self._hint(status, detail)
        failure = RequestFailed(f"{url} answered {status}: {detail}", hint)
        failure.status, failure.detail, failure.pause = status, detail, pause
        error = error_in(answer)
        failure.param = error["param"] if isinstance(error.get("param"), str) else ""
        failure.code = str(error.get("code") or "")
        failure.fatal = bool(final_hint) or status < 400 or status in (401, 402, 403, 404, 405, 501)
        advice = headers.get("x-should-retry", "").lower()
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

    def _detail(self, answer: object) -> str:
        """The server's error message, which each server nests in its own way."""
        detail = answer
        if isinstance(detail, list) and len(detail) == 1:
            detail = detail[0]
        for key in ("error", "message", "detail"):
            if isinstance(detail, dict) and detail.get(key):
                detail = detail[key]
        message = detail if isinstance(detail, str) else json.dumps(detail)
        # OpenRouter passes its provider's own message on beside its own.
        metadata = error_in(answer).get("metadata")
        if isinstance(metadata, dict) and isinstance(metadata.get("raw"), str):
            message += f": {metadata['raw']}"
        return self.quoted(message)

    def _announce_retry(self, state: RetryCallState) -> None:
        """Warn of a retry, once per pause, as the requests in flight tend to fail together."""
        if not state.upcoming_sleep or time.monotonic() < self._quiet_until:
            return
        self._quiet_until = time.monotonic() + state.upcoming_sleep
        logger.warning(
            "%s (retry %d of %d in %.1f s)",
            _failure_of(state).message,
            state.attempt_number,
            self._settings.max_retries,
            state.upcoming_sleep,
        )


def _secrets_pattern(settings: LoadSettings, keys: set[str]) -> re.Pattern[str]:
    """Match `keys`, the headers' values and the query's, however a server quotes them."""
    secrets = [*keys, *settings.extra_headers.values(), *query_secrets(settings.base_url or "")]
    plain = {
        text.strip() for value in secrets for text in (value, unquote(value), unquote_plus(value))
    }
    # A server may quote only the token of "Bearer TOKEN", or one cookie of several.
    plain |= {part for text in plain for part in re.split(r"[\s;,=:]+", text) if len(part) > 6}
    spelt = {form for text in plain for form in (text, json.dumps(text)[1:-1]) if form}
    return re.compile(
        "|".join(
            re.escape(text) if len(text) > 5 else rf"(?<!\w){re.escape(text)}(?!\w)"
            for text in sorted(spelt | {HIDDEN}, key=len, reverse=True)
        )
    )


def _failure_of(state: RetryCallState) -> RequestFailed:
    failure = state.outcome and state.outcome.exception()
    assert isinstance(failure, RequestFailed)
    return failure


def _pause(state: RetryCallState) -> float:
    asked = _failure_of(state).pause
    return _BACKOFF(state) if asked is None else asked


def _retry_after(headers: httpx2.Headers) -> float | None:
    """The seconds to wait, from a header that holds milliseconds, seconds or a date."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if (value := headers.get(name, "")).replace(".", "", 1).isdecimal():
            return float(value) / per_second
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
