"""Writes replies, their chunks and errors in OpenAI's form."""

import secrets
import time
from collections.abc import Sequence

from overt.backends.servers.connection import RequestFailed
from overt.backends.servers.dialect import Json
from overt.errors import InputError, OvertError, ServerError
from overt.records import Completion, total_of
from overt.runs.endpoint.requests import BadField, ClientRequest

_FINISH_REASONS = {"length": "length", "context": "length", "content_filter": "content_filter"}


class NoRoom(InputError):
    """The prompt leaves no room for a reply."""

    def __init__(self, tokens: int | None) -> None:
        count = f" of {tokens} tokens" if tokens else ""
        # LiteLLM, and the agents on it, know an overflow only by such words.
        message = f"the prompt{count} exceeds the available context size"
        super().__init__(message, "shorten the messages")
        self.tokens = tokens


class ResponseWriter:
    """Writes the response to one request, whole or in chunks."""

    def __init__(self, request: ClientRequest, model: str) -> None:
        self._request = request
        kind = "chat.completion.chunk" if request.stream else "chat.completion"
        self._head = {
            "id": f"{'chatcmpl' if request.chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": kind if request.chat else "text_completion",
            "created": int(time.time()),
            "model": model,
        }
        self._begun: set[int] = set()
        self._reasoned: set[int] = set()

    def whole(self, replies: Sequence[Completion]) -> Json:
        choices = [
            _choice(index, self._content(reply), _finish_reason(reply))
            for index, reply in enumerate(replies)
        ]
        return self._head | {"choices": choices, "usage": self._usage(replies)}

    def piece(self, index: int, text: str, *, is_reasoning: bool) -> Json:
        if is_reasoning:
            self._reasoned.add(index)
        return self._chunk(index, {"reasoning_content" if is_reasoning else "content": text})

    def ending(self, index: int, reply: Completion) -> list[Json]:
        """The last chunks of a choice: what was not streamed, and then why it ended."""
        streamed = ("role", "content", *(["reasoning_content"] if index in self._reasoned else []))
        rest = {key: value for key, value in reply.message.items() if key not in streamed}
        for position, call in enumerate(rest.get("tool_calls", ())):
            call["index"] = position
        chunks = [self._chunk(index, rest)] if rest else []
        return [*chunks, self._chunk(index, {}, _finish_reason(reply))]

    def usage_chunk(self, replies: Sequence[Completion]) -> Json:
        return self._head | {"choices": [], "usage": self._usage(replies)}

    def _chunk(self, index: int, delta: Json, finish_reason: str | None = None) -> Json:
        if index not in self._begun:
            self._begun.add(index)
            delta = {"role": "assistant", **delta}
        content = {"delta": delta} if self._request.chat else {"text": delta.get("content", "")}
        return self._head | {"choices": [_choice(index, content, finish_reason)]}

    def _content(self, reply: Completion) -> Json:
        if not self._request.chat:
            return {"text": reply.text}
        only_calls = reply.tool_calls and not reply.text
        return {"message": reply.message | ({"content": None} if only_calls else {})}

    def _usage(self, replies: Sequence[Completion]) -> Json | None:
        """None if the server behind the endpoint gave no counts. A prompt counts once."""
        firsts = replies[:: self._request.n]
        read, written = total_of(firsts, "prompt_tokens"), total_of(replies, "completion_tokens")
        if read is None or written is None:
            return None
        usage = {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        }
        if (cached := total_of(firsts, "cached_tokens")) is not None:
            usage["prompt_tokens_details"] = {"cached_tokens": cached}
        if (reasoning := total_of(replies, "reasoning_tokens")) is not None:
            usage["completion_tokens_details"] = {"reasoning_tokens": reasoning}
        if (cost := total_of(replies, "cost")) is not None:
            usage["cost"] = cost
        return usage


def _choice(index: int, content: Json, finish_reason: str | None) -> Json:
    return {"index": index, **content, "logprobs": None, "finish_reason": finish_reason}


def _finish_reason(reply: Completion) -> str:
    usual = "tool_calls" if reply.tool_calls else "stop"
    return _FINISH_REASONS.get(reply.finish_reason or "", usual)


def describe_error(error: BaseException) -> str:
    if not isinstance(error, OvertError):
        return f"{type(error).__name__}: {error}"
    return f"{error.message}; {error.hint}" if error.hint else error.message


def error_response(error: Exception) -> tuple[int, Json]:
    """The status and the body. A provider's 401 becomes 502, as the client's own key was right."""
    status = (
        400 if isinstance(error, InputError) else 502 if isinstance(error, ServerError) else 500
    )
    if isinstance(error, RequestFailed) and error.status in (400, 413, 422, 429):
        status = error.status
    code = "context_length_exceeded" if isinstance(error, NoRoom) else None
    field = error.field if isinstance(error, BadField) else None
    return status, error_body(status, describe_error(error), code, field)


def error_body(
    status: int, message: str, code: str | None = None, field: str | None = None
) -> Json:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": field, "code": code}}
