"""HTTP to one server: keys, bounded retries, and errors that say what to do."""

import json
import logging
import os
import threading
import time
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

import httpx2
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt
from tenacity.wait import wait_random_exponential

from overt.backends.servers.dialect import Json
from overt.errors import InputError, ServerError
from overt.settings.layers import HIDDEN
from overt.settings.loading import LoadSettings

logger = logging.getLogger(__name__)

_BACKOFF = wait_random_exponential(multiplier=1, min=0.5, max=30)
_LONGEST_PAUSE = 120.0
_CONNECT_TIMEOUT = 10.0
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class RequestFailed(ServerError):
    """A request got no usable answer."""

    status: int | None = None
    detail: str = ""
    """What the server said, without the key."""
    pause: float | None = None
    """Seconds that the server asked us to wait."""
    retryable: bool = False
    """The same request may work in a moment."""
    fatal: bool = False
    """Any other request would fail in the same way."""


def read_key(settings: LoadSettings, usual_env: str | None = None) -> str | None:
    """The key in `api_key_env`, or else in the server's usual variable."""
    key = os.environ.get(settings.api_key_env or usual_env or "", "").strip()
    if settings.api_key_env and not key:
        # The message leaves the name out, in case the user typed the key itself there.
        raise InputError(
            "the environment variable that api_key_env names is not set",
            "export MY_KEY=..., and pass its name, not the key: --api_key_env MY_KEY",
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError(
            f"the key in {settings.api_key_env or usual_env} holds characters that no key has",
            "export the key again",
        )
    return key or None


class Connection:
    """Sends JSON to the routes under `root`. Safe to use from several threads."""

    def __init__(self, root: str, settings: LoadSettings, usual_env: str | None = None) -> None:
        self._root, self._settings = root, settings
        self._key = read_key(settings, usual_env)
        self._key_env = settings.api_key_env or usual_env
        self._slots = threading.BoundedSemaphore(settings.max_requests)
        self._quiet_until = 0.0
        self._client = httpx2.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx2.Timeout(settings.request_timeout, connect=_CONNECT_TIMEOUT),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
            # A proxy from the environment would reach its own loopback, not ours.
            trust_env=urlsplit(root).hostname not in _LOOPBACK,
        )

    def send(
        self, route: str, body: Json | None = None, give_up: threading.Event | None = None
    ) -> Json:
        """The answer to a GET, or to a POST of `body`. Setting `give_up` ends the retries."""
        ended = give_up or threading.Event()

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
        return retrying(self._send_once, route, body)

    def ask(self, route: str, body: Json | None = None) -> Json | None:
        """As `send`, but None if the server lacks the route."""
        try:
            return self.send(route, body)
        except RequestFailed as failure:
            if failure.status in (404, 405, 501):
                return None
            raise

    def close(self) -> None:
        self._client.close()

    def _send_once(self, route: str, body: Json | None) -> Json:
        url = self._root + route
        try:
            with self._slots:
                if body is None:
                    response = self._client.get(url)
                else:
                    kind = {"Content-Type": "application/json"}
                    response = self._client.post(url, content=json.dumps(body), headers=kind)
        except (httpx2.RequestError, httpx2.InvalidURL) as error:
            raise self._no_answer(url, error) from None
        if not response.is_success:
            raise self._refusal(url, response)
        answer = _parsed(response)
        if not isinstance(answer, dict) or answer.get("error"):
            failure = RequestFailed(
                f"{url} gave an answer that cannot be used: {self._detail(response)}",
                "check --base_url and --backend, and the server's log",
            )
            failure.status = response.status_code
            raise failure
        return answer

    def _no_answer(self, url: str, error: Exception) -> RequestFailed:
        if isinstance(error, httpx2.ReadTimeout):
            # The server may still be at work on it, so the same request would only add load.
            return RequestFailed(
                f"{url} gave no answer in {self._settings.request_timeout:g} seconds",
                "raise --request_timeout, or lower --max_requests",
            )
        failure = RequestFailed(
            f"cannot reach {url}: {self._without_key(str(error)) or type(error).__name__}",
            "check that the server is running, and that --base_url is its address",
        )
        failure.retryable = isinstance(error, httpx2.TransportError)
        failure.fatal = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
        return failure

    def _refusal(self, url: str, response: httpx2.Response) -> RequestFailed:
        status, detail, pause = response.status_code, self._detail(response), _retry_after(response)
        too_long = pause is not None and pause > _LONGEST_PAUSE
        hint = f"try again in {pause:.0f} seconds, as it asks" if too_long else self._hint(status)
        failure = RequestFailed(f"{url} answered {status}: {detail}", hint)
        failure.status, failure.detail, failure.pause = status, detail, pause
        failure.fatal = too_long or status < 400 or status in (401, 402, 403, 404, 405, 501)
        failure.retryable = not failure.fatal and (status in (408, 429) or status >= 500)
        return failure

    def _hint(self, status: int) -> str:
        if status in (401, 403):
            if self._key:
                return f"check the key in {self._key_env}"
            usual = f"{self._key_env}, or in another" if self._key_env else "an environment"
            return f"put the server's key in {usual} variable that --api_key_env names"
        if status < 400:
            return "the server redirects; pass its final address as --base_url"
        if status in (404, 405, 501):
            return (
                "check --base_url, --backend and the model's name (--served_model_name); "
                "a model that only chats needs --chat"
            )
        if status in (402, 429):
            return "lower --max_requests, raise --max_retries, or check your quota"
        return "see the server's log" if status >= 500 else "change what the server names"

    def _detail(self, response: httpx2.Response) -> str:
        """The server's error message, which each server nests in its own way."""
        detail = _parsed(response) or response.text
        for key in ("error", "message", "detail"):
            if isinstance(detail, dict) and detail.get(key):
                detail = detail[key]
        words = self._without_key(detail if isinstance(detail, str) else json.dumps(detail)).split()
        return "".join(filter(str.isprintable, " ".join(words)))[:500] or response.reason_phrase

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, HIDDEN) if self._key else text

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


def _parsed(response: httpx2.Response) -> object:
    try:
        return json.loads(response.content.decode(errors="replace"))
    except ValueError:
        return None


def _failure_of(state: RetryCallState) -> RequestFailed:
    failure = state.outcome and state.outcome.exception()
    assert isinstance(failure, RequestFailed)
    return failure


def _pause(state: RetryCallState) -> float:
    asked = _failure_of(state).pause
    return _BACKOFF(state) if asked is None else asked


def _retry_after(response: httpx2.Response) -> float | None:
    """The seconds to wait, from a `Retry-After` header that holds seconds or a date."""
    value = response.headers.get("Retry-After", "")
    try:
        if value.replace(".", "", 1).isdecimal():
            return float(value)
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except ValueError:
        return None
