"""Turns a server's reply into the completion that a local backend would give."""

from dataclasses import replace

from overt.backends.servers.dialect import Call, Reply
from overt.backends.stops import find_stop
from overt.errors import ServerError
from overt.reasoning import set_apart, split_reasoning
from overt.records import Completion, SampleId


def finished(
    sample: SampleId, reply: Reply, call: Call, served_by: dict[str, str] | None
) -> Completion:
    """`reply` with its reasoning set apart, and its answer cut at every stop string."""
    if not isinstance(reply.text, str):
        raise TypeError("the text is no string")
    if call.logprobs and (
        reply.token_ids is None or len(reply.token_ids) != len(reply.logprobs or ())
    ):
        raise ServerError(
            "the server did not give each token's id and log-probability",
            "upgrade the server, or remove logprobs",
        )
    done = Completion(
        *sample,
        reply.text,
        reply.reason,
        reply.prompt_tokens,
        reply.completion_tokens,
        token_ids=reply.token_ids,
        logprobs=reply.logprobs if call.logprobs else None,
        reasoning=reply.reasoning,
        reasoning_tokens=reply.reasoning_tokens,
        served_by=served_by,
    )
    if call.chat:
        # A server that counts the reasoning has taken it out, even if the prompt opened it.
        done = set_apart(done, _before_reply(call) if reply.reasoning_tokens is None else "")
    config = call.config
    cut = find_stop(done.text, config.stop_strings)
    if cut is not None:
        return replace(done, text=done.text[:cut], finish_reason="stop")
    allowed = config.max_new_tokens or (config.max_length or 0) - (call.rendered.tokens or 0)
    if reply.reason == "length" and call.budget < allowed:
        return replace(done, finish_reason="context")
    return done


def _before_reply(call: Call) -> str:
    """The prompt, or the opening mark of a prefill that ends inside its own reasoning."""
    last = call.prompt[-1]
    prefill = "" if isinstance(last, str) or last.role != "assistant" else last.content
    unclosed = split_reasoning(prefill).unclosed
    return unclosed.start if unclosed else call.rendered.text
