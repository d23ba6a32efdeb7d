"""Tool calls on a real llama-server and a real Ollama, with tiny models that say a fixed text."""

import os
from pathlib import Path

import pytest

from overt.errors import InputError
from overt.models.model import Model
from tests.support.chat_models import TURNS, real_template, talking_model
from tests.support.endpoints import serving
from tests.support.processes import llama_server, ollama_server, program
from tests.support.tool_use import ARGUMENTS, ASKED, CODE, FORCED, TOOLS, answered, reply_to

pytestmark = pytest.mark.slow

START = ["<tool_call>", '\n{"name": "run_code", "arguments": ' + ARGUMENTS[:12]]
CALL = [*START, ARGUMENTS[12:] + "}\n", "</tool_call>"]
SECOND_CALL = '\n<tool_call>\n{"name": "run_code", "arguments": {"code": "b"}}\n</tool_call>'
TWO_CALLS = ["\nPlan.\n", "</think>", "\n\nOn it.\n", *CALL, SECOND_CALL]
INTO_THE_ARGUMENTS = 5
CUT = {"max_new_tokens": INTO_THE_ARGUMENTS}


def gguf_of(folder, pieces, template):
    from tests.support.gguf import write_gguf

    return write_gguf(talking_model(folder / "model", pieces, template), folder / "model.gguf")


def on_llamacpp(folder, pieces, template):
    program("llama-server", "llamacpp")
    return llama_server(
        gguf_of(folder, pieces, template), folder, "--ctx-size", 2048, "--parallel", 1
    )


def on_ollama(folder, pieces, family="qwen3-vl-thinking"):
    program("ollama", "ollama")
    lines = [f"FROM {gguf_of(folder, pieces, TURNS)}", f"RENDERER {family}", f"PARSER {family}"]
    return ollama_server("\n".join([*lines, "PARAMETER num_thread 1"]), "tiny", folder)


def open_model(url, **settings):
    return Model.from_pretrained("tiny", base_url=url, max_new_tokens=64, **settings)


@pytest.fixture(scope="module")
def llamacpp(tmp_path_factory):
    template = real_template("qwen3_thinking_2507")
    with on_llamacpp(tmp_path_factory.mktemp("llamacpp"), TWO_CALLS, template) as url:
        yield url


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with on_ollama(tmp_path_factory.mktemp("ollama"), TWO_CALLS) as url:
        yield url


@pytest.fixture(params=["llamacpp", "ollama"])
def url(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("stream", [False, True])
def test_calls_arrive_whole_and_go_back(url, stream):
    with open_model(url, stream=stream) as model:
        [reply] = model.generate(ASKED, tools=TOOLS, stop_strings=["return"])
        [later] = model.generate(answered(reply), tools=TOOLS)
        [forgetful] = model.generate(answered(reply), tools=TOOLS, keep_reasoning=False)
    assert (reply.text.strip(), reply.reasoning.strip()) == ("On it.", "Plan.")
    assert [c.arguments for c in reply.tool_calls] == [{"code": CODE}, {"code": "b"}]
    assert len({c.id for c in reply.tool_calls + later.tool_calls}) == 4
    assert later.prompt_tokens > forgetful.prompt_tokens > reply.prompt_tokens


def test_one_call_at_most_or_none(url):
    with open_model(url) as model:
        assert [c.arguments for c in reply_to(model, parallel=False).tool_calls] == [{"code": CODE}]
        assert reply_to(model, choice="none").tool_calls == ()


def test_a_call_that_is_cut_off_cannot_be_run_and_the_conversation_goes_on(url):
    with open_model(url) as model:
        [reply] = model.generate(ASKED, tools=TOOLS, **CUT)
        [later] = model.generate(answered(reply), tools=TOOLS)
    assert reply.finish_reason == "length"
    assert [c for c in reply.tool_calls if not c.error] == []
    assert len(later.tool_calls) == 2


def test_llamacpp_counts_the_tools_and_what_it_has_cached(llamacpp):
    with open_model(llamacpp) as model:
        [first] = model.generate(ASKED, tools=TOOLS, logprobs=True)
        total = first.prompt_tokens + INTO_THE_ARGUMENTS
        [cut] = model.generate(ASKED, tools=TOOLS, max_new_tokens=None, max_length=total)
        plain = model.generate([ASKED, ASKED])
    assert len(first.logprobs) == first.completion_tokens == len(TWO_CALLS)
    assert (cut.completion_tokens, cut.cached_tokens) == (
        INTO_THE_ARGUMENTS,
        first.prompt_tokens - 1,
    )
    assert max(reply.cached_tokens for reply in plain) == plain[0].prompt_tokens - 1


def test_llamacpp_applies_the_samplers_on_its_chat_route(llamacpp):
    with open_model(llamacpp) as model:
        [plain] = model.generate(ASKED, tools=TOOLS, logprobs=True, max_new_tokens=1)
        settings = {"logprobs": True, "max_new_tokens": 1, "suppress_tokens": plain.token_ids}
        assert model.generate(ASKED, tools=TOOLS, **settings)[0].token_ids != plain.token_ids


def test_llamacpp_offers_only_the_forced_tool(llamacpp):
    with open_model(llamacpp) as model:
        forced, alone = reply_to(model, choice=FORCED), reply_to(model, tools=TOOLS[:1])
    assert (forced.tool_calls[0].name, forced.prompt_tokens) == ("run_code", alone.prompt_tokens)


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_that_llamacpp_cannot_parse_is_the_models_mistake(llamacpp, stream):
    unsayable = FORCED | {"function": {"name": "give_up"}}
    with open_model(llamacpp, stream=stream) as model:
        reply = reply_to(model, choice=unsayable)
        assert reply_to(model, answered(reply)).tool_calls[0].arguments == {"code": CODE}
    assert "Failed to parse" in reply.tool_calls[-1].arguments_text
    assert reply.tool_calls[-1].error


@pytest.mark.parametrize(
    ("family", "stream"), [("qwen3-coder", False), ("qwen3-vl-instruct", True)]
)
def test_a_call_that_ollama_cannot_parse_is_the_models_mistake(tmp_path, family, stream):
    pieces = ["Hm.", "<tool_call>", '{"name": oops}', "</tool_call>"]
    # This Ollama may hang on any request after such a call, so each case gets a server of its own.
    with on_ollama(tmp_path, pieces, family) as url, open_model(url, stream=stream) as model:
        reply = reply_to(model)
    assert [bool(c.error) for c in reply.tool_calls] == [True]
    assert reply.text == ("Hm." if stream else "")


def test_the_text_before_a_call_is_passed_on(url):
    pieces = []
    with open_model(url) as model:
        [reply] = model.generate(ASKED, tools=TOOLS, on_text=pieces.append)
    assert ("".join(pieces), len(reply.tool_calls)) == (reply.text, 2)


def test_reasoning_that_must_be_kept_reaches_the_model_or_is_refused(llamacpp):
    with open_model(llamacpp) as model:
        history = answered(reply_to(model))
        assert reply_to(model, history, keep_reasoning=True).tool_calls
        with pytest.raises(InputError, match=r"reasoning of messages\[1\]"):
            reply_to(model, history + ASKED, keep_reasoning=True)


def test_a_template_without_tools_is_refused(tmp_path):
    with on_llamacpp(tmp_path, ["Hi"], real_template("smollm2")) as url, open_model(url) as model:  # noqa: SIM117
        with pytest.raises(InputError, match="cannot take tools"):
            reply_to(model)


def test_an_agent_calls_tools_through_an_endpoint_that_has_started_llamacpp(tmp_path, monkeypatch):
    programs = Path(program("llama-server", "llamacpp")).parent
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{programs}")
    gguf = gguf_of(tmp_path, TWO_CALLS, real_template("qwen3_thinking_2507"))
    flags = ["--model", gguf, "--backend", "llamacpp", "--server_args", "--threads 1"]
    with serving(tmp_path / "out", *flags) as served:
        asked = {"model": "any", "tools": TOOLS, "max_tokens": 64}
        with served.client.chat.completions.stream(messages=ASKED, **asked) as chunks:
            reply = chunks.get_final_completion().choices[0].message
        results = [
            {"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in reply.tool_calls
        ]
        served.client.chat.completions.create(messages=[*ASKED, reply, *results], **asked)
    assert reply.tool_calls[0].function.arguments == ARGUMENTS
    assert [(line["step"], len(line["messages"])) for line in served.lines()] == [(1, 1), (2, 2)]
