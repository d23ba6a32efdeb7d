"""Messages and tool calls in OpenAI's form."""

import pytest

from overt.messages import read_messages
from overt.models.model import digest_of
from overt.records import Message, ToolCall


def test_a_plain_conversation_keeps_the_seeds_that_it_had_before_messages_had_tools():
    prompt = read_messages(
        [{"role": "user", "content": "é\n"}, {"role": "assistant", "content": ""}]
    )
    assert digest_of(prompt) == "3baac2601a1b6811"


def test_a_message_reads_back_as_it_is_written():
    call = ToolCall("a", "bash", '{"command":  "  ls\\n"}')
    message = Message("assistant", "", (call,), None, "me", "Hm", '[{"data": "c2ln"}]')
    assert read_messages([message.to_openai()]) == (message,)
    assert call.arguments == {"command": "  ls\n"}


@pytest.mark.parametrize("text", ['{"a": ', '{"a": NaN}', "[1]", '"a"', "[" * 100_000], ids=len)
def test_malformed_arguments_are_an_error_of_the_call(text):
    call = ToolCall("a", "bash", text)
    assert (call.arguments, bool(call.error)) == ({}, True)
    assert call.wrapped().arguments == {"invalid_json": text}
