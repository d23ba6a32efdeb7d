"""Turns a server's reply into the completion that a local backend would give."""

from dataclasses import replace

from overt.backends.servers.dialect import Call
from overt.backends.servers.dialects.calls import with_ids
from overt.backends.stops import find_stop
from overt.errors import ServerError
from overt.reasoning.completions import set_apart
from overt.reasoning.formats import ReplyFormat, reply_format
from overt.reasoning.splitting import split_reasoning
from overt.records import Completion
from overt.settings.prices import cost_at


def finished(reply: Completion, call: Call) -> Completion:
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
    done = reply if call.logprobs else replace(reply, logprobs=None)
    if done.cost is None and call.prices:
        done = replace(done, cost=cost_at(call.prices, reply, None))
    if not isinstance(call.prompt, str):
        if calls := reply.tool_calls:
            # Ollama has no field for one call at most, and llama.cpp's does not bind every model.
            calls = calls[:1] if call.tools and not call.tools.parallel else calls
            done = replace(done, tool_calls=with_ids(calls, call.prompt, call.seed))
        form = format_of_reply(call)
        # A server that counts the reasoning has taken it out, even if the prompt opened it.
        counted = reply.reasoning_tokens is not None
        done = set_apart(done, form._replace(opened=None) if counted or calls else form)
    if reply.finish_reason == "content_filter":
        return done
    is_spent = (reply.completion_tokens or 0) >= call.budget and not done.text.strip()
    only_reasoned = (done.reasoning or done.reasoning_tokens) and not done.tool_calls
    if is_spent and reply.finish_reason == "eos" and only_reasoned:
        done = replace(done, finish_reason="length")
    config = call.config
    cut = find_stop(done.text, config.stop_strings)
    if cut is not None:
        return replace(done, text=done.text[:cut], finish_reason="stop")
    allowed = config.max_new_tokens or (config.max_length or 0) - (call.rendered.tokens or 0)
    if done.finish_reason == "length" and call.budget < allowed:
        return replace(done, finish_reason="context")
    return done


def format_of_reply(call: Call) -> ReplyFormat:
    last = call.prompt[-1]
    assert not isinstance(last, str), "only a conversation gets a reply"
    shows_template = call.rendered.tokens is not None
    form = reply_format(call.rendered.text, call.template, "" if shows_template else last.content)
    begun = split_reasoning(last.content).unclosed if last.role == "assistant" else None
    return form._replace(opened=begun or form.opened)
