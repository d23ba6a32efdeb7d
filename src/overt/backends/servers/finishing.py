"""Turns a server's reply into the completion that a local backend would give."""

from dataclasses import replace

from overt.backends.servers.dialect import Call, Reply
from overt.backends.stops import find_stop
from overt.errors import ServerError
from overt.reasoning.completions import set_apart
from overt.reasoning.formats import ReplyFormat, reply_format
from overt.reasoning.splitting import split_reasoning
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
        block_reason=reply.block_reason,
    )
    if call.chat:
        form = _reply_format(call)
        # A server that counts the reasoning has taken it out, even if the prompt opened it.
        counted = reply.reasoning_tokens is not None
        done = set_apart(done, form._replace(opened=None) if counted else form)
    if reply.reason == "content_filter":
        return done
    is_spent = (reply.completion_tokens or 0) >= call.budget and not done.text.strip()
    if is_spent and reply.reason == "eos" and (done.reasoning or done.reasoning_tokens):
        done = replace(done, finish_reason="length")
    config = call.config
    cut = find_stop(done.text, config.stop_strings)
    if cut is not None:
        return replace(done, text=done.text[:cut], finish_reason="stop")
    allowed = config.max_new_tokens or (config.max_length or 0) - (call.rendered.tokens or 0)
    if done.finish_reason == "length" and call.budget < allowed:
        return replace(done, finish_reason="context")
    return done


def _reply_format(call: Call) -> ReplyFormat:
    last = call.prompt[-1]
    assert not isinstance(last, str), "only a conversation gets a reply"
    shows_template = call.rendered.tokens is not None
    form = reply_format(call.rendered.text, call.template, "" if shows_template else last.content)
    begun = split_reasoning(last.content).unclosed if last.role == "assistant" else None
    return form._replace(opened=begun or form.opened)
