"""Every sample ends with an outcome, and what is recorded as applied was applied."""

import json

import pytest

import overt
from overt.errors import ConfigError
from tests.support.jobs import run_job
from tests.support.scripted import write_model, write_task
from tests.support.served import CHAT, connect, job, said
from tests.support.stand_ins import (
    MODEL,
    Answer,
    AnthropicStandIn,
    OllamaStandIn,
    OpenAIStandIn,
    VllmStandIn,
    refusal,
)

RIGHT = "```python\ndef add(a):\n    return a + {}\n```\n"
SPENT = "Could not finish the message because max_tokens or model output limit was reached."


@pytest.fixture
def server():
    with OpenAIStandIn() as server:
        yield server


@pytest.fixture
def run(overt_cli, tmp_path):
    """Runs three problems through a server, and gives the result with the stored run."""

    def run(server, *flags, backend="openai", model=MODEL):
        command = ["run", "--model", model, "--base_url", server.url, "--chat", "--max_retries", 0]
        command += ["--tasks", write_task(tmp_path / "add.jsonl", 3), "--output", tmp_path / "run"]
        result = overt_cli(*command, *(["--backend", backend] if backend else []), *flags)
        result.run = overt.Run(tmp_path / "run")
        result.summary, result.settings = (
            result.run.summary["tasks"]["add"],
            result.run.record.settings,
        )
        return result

    return run


def number_in(seen):
    return int(seen.body["messages"][0]["content"].partition("Add ")[2][0])


def answering(special):
    """Answers each problem rightly, but for those that `special` has an answer to."""
    return lambda seen: special.get(number_in(seen)) or said(RIGHT.format(number_in(seen)))


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (Answer({"error": {"code": "content_filter", "message": "No: stop"}}, 400), "No: stop"),
        (said(RIGHT.format(1), "content_filter"), "content_filter"),
        (Answer({"choices": [{"finish_reason": "content_filter: RECITATION"}]}), "RECITATION"),
        (refusal(400, "Your prompt was flagged as potentially violating our policy"), "flagged"),
        (refusal(403, 'm requires moderation. Your input was flagged for "violence"'), "violence"),
    ],
)
def test_a_blocked_sample_counts_as_wrong(run, server, overt_cli, answer, reason):
    server.intercept = answering({1: answer})
    result = run(server)
    assert (result.code, result.summary["passed"], result.summary["pending"]) == (0, 2, 0)
    assert result.summary["finish_reasons"]["content_filter"] == 1
    assert "blocked 1 of 3 samples" in result.out
    assert reason in next(v.output for v in result.run.verdicts() if v.status != "passed")
    assert "blocked 1 sample" in overt_cli("table", result.run.path).out


def test_a_filter_that_is_down_leaves_the_sample_pending(run, server):
    down = Answer({"error": {"code": "content_filter_error", "message": "unavailable"}}, 503)
    server.intercept = answering({1: down})
    assert run(server).summary["pending"] == 1


def test_anthropics_refusal_keeps_its_details():
    details = {"type": "refusal", "category": "cyber", "explanation": "Declined."}
    answer = Answer({"content": [], "stop_reason": "refusal", "stop_details": details})
    with AnthropicStandIn() as server, connect(server.url, backend="anthropic") as opened:
        server.intercept = lambda seen: answer
        [made] = run_job(opened, job([CHAT]))
    assert (made.finish_reason, made.block_reason) == (
        "content_filter",
        "refusal: cyber: Declined.",
    )


def test_a_budget_that_is_reported_as_an_error_is_length(run, server):
    server.intercept = answering({1: refusal(400, SPENT)})
    result = run(server, "--max_new_tokens", 64)
    assert (result.summary["passed"], result.summary["ran_out_reasoning"]) == (2, {"length": 1})
    assert [body["max_tokens"] for body in server.bodies] == [64] * 3


def test_thinking_that_only_the_total_counts_is_reasoning(run, server):
    usage = {"prompt_tokens": 30, "completion_tokens": 19, "total_tokens": 2029}
    server.intercept = lambda seen: said("def", "length", usage=usage)
    result = run(server, "--max_new_tokens", 2000)
    assert result.summary["tokens"] == {"prompt": 90, "completion": 5997, "reasoning": 5940}
    assert "server_max_tokens" not in result.settings


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens is too large: {}. This model supports at most 16384 completion tokens.",
        "max_tokens: {} > 16384, which is the maximum allowed for model-3-5-20241022",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 16384]",
    ],
)
def test_the_default_budget_is_the_most_that_the_server_accepts(run, server, message):
    def capped(seen):
        asked = seen.body["max_tokens"]
        return refusal(400, message.format(asked)) if asked > 16384 else said("", "length")

    server.intercept = capped
    run(server, "--limit", 2)
    server.seen.clear()
    result = run(server)
    budget = result.settings["max_new_tokens"]
    assert (result.code, budget.value, budget.source) == (0, 16384, "server")
    assert [body["max_tokens"] for body in server.bodies] == [16384]
    assert result.summary["finish_reasons"] == {"length": 3}
    with connect(server.url, backend="openai") as opened, pytest.raises(ConfigError, match="16384"):
        list(run_job(opened, job([CHAT], max_new_tokens=20000)))


@pytest.mark.parametrize(
    ("context", "message"),
    [
        (
            8192,
            "maximum context length is 8192 tokens. You requested {1} (700 in the messages, {0})",
        ),
        (8192, "context length is 8192 tokens and your request has 700 input ({0} > 8192 - 700)"),
        (32768, "maximum context length is 32768 tokens. You requested {1} (700 of input, {0})"),
        (9000, "input length and `max_tokens` exceed context limit: 700 + {0} > 9000"),
    ],
)
def test_a_budget_is_fitted_to_a_context_that_only_a_refusal_shows(server, context, message):
    def limited(seen):
        asked = seen.body["max_tokens"]
        fits = 700 + asked <= context
        return said("x", "length") if fits else refusal(400, message.format(asked, asked + 700))

    server.intercept = limited
    with connect(server.url, backend="openai") as opened:
        [made] = run_job(opened, job([CHAT], max_new_tokens=32768))
    assert (made.finish_reason, server.bodies[-1]["max_tokens"]) == ("context", context - 700)
    assert len(server.bodies) == 2


def test_a_prompt_that_no_budget_fits_ends_with_context(server):
    with connect(server.url, backend="openai") as opened:
        [made] = run_job(opened, job(["x" * 300], max_new_tokens=32768))
    assert (made.finish_reason, made.completion_tokens) == ("context", 0)


@pytest.mark.parametrize(("capabilities", "budget"), [(["thinking"], 32768), ([], 512)])
def test_a_server_may_show_that_its_model_does_not_reason(run, capabilities, budget):
    with OllamaStandIn() as server:
        told = server.tell
        shown = {"capabilities": capabilities}
        server.tell = lambda route, body: shown if route == "/api/show" else told(route, body)
        result = run(server, "--generation_only", backend="ollama")
    assert {body["options"]["num_predict"] for body in server.bodies} == {budget}
    assert result.settings["max_new_tokens"].value == budget


@pytest.mark.parametrize("closing", [0, 2])
@pytest.mark.parametrize("resumed", [False, True])
def test_one_reply_shows_that_the_template_opens_reasoning_for_all(run, server, closing, resumed):
    answers = {n: said(f"Maybe:\n{RIGHT.format(n)}Or", "length") for n in range(3)}
    answers[closing] = said(f"Hm.</think>{RIGHT.format(closing)}")
    server.intercept = answering(answers)
    if resumed:
        run(server, "--limit", 1)
    result = run(server, "--max_requests", 1)
    assert [v.problem_id for v in result.run.verdicts() if v.status == "passed"] == [
        f"add/{closing}"
    ]
    assert result.summary["ran_out_reasoning"] == {"length": 2}
    assert result.settings["template_opens_reasoning"].value == "<think>"


def test_the_models_own_template_shows_it_before_any_reply(run, server, tmp_path):
    model = write_model(tmp_path / "model")
    (model / "chat_template.jinja").write_text("{{ messages[0].content }} assistant:<think>\n")
    server.intercept = lambda seen: said(RIGHT.format(number_in(seen)), "length")
    result = run(server, "--served_model_name", MODEL, model=model)
    assert (result.summary["passed"], result.summary["ran_out_reasoning"]) == (0, {"length": 3})


def test_an_effort_asks_claude_to_think_and_a_refused_budget_stops_the_run(run):
    old = '"thinking.type.enabled" is not supported for this model. Use "thinking.type.adaptive"'
    answer = Answer({"content": [{"type": "text", "text": "x"}], "stop_reason": "end_turn"})
    with AnthropicStandIn() as server:
        server.intercept = lambda seen: refusal(400, old) if "budget" in str(seen.body) else answer
        result = run(server, "--thinking_budget", 2000, "--max_requests", 1, backend="anthropic")
        assert (result.code, len(server.bodies)) == (2, 1)
        assert "pass --reasoning_effort" in result.err
        assert run(server, "--reasoning_effort", "high", backend="anthropic").code == 0
    assert server.bodies[-1]["thinking"] == {"type": "adaptive"}
    assert server.bodies[-1]["output_config"] == {"effort": "high"}


def test_openrouter_must_choose_a_provider_that_applies_every_field(overt_cli):
    command = ["config", "show", "m", "--backend", "openai", "--chat", "--json"]
    command += ["--extra_body", '{"provider": {"order": ["a"]}}', "--base_url"]
    shown = overt_cli(*command, "https://openrouter.ai/api/v1")
    provider = json.loads(shown.out)["request"]["body"]["provider"]
    assert (provider, shown.err) == ({"require_parameters": True, "order": ["a"]}, "")


def test_fields_that_no_provider_applies_are_left_out_and_recorded(run, server):
    unrouted = refusal(404, "No endpoints found that can handle the requested parameters.")
    server.intercept = lambda seen: unrouted if "seed" in seen.body else said()
    settings = run(server, "--temperature", 0.5).settings
    assert (settings["seed"].source, settings["temperature"].value) == ("server", 0.5)


def test_what_deepseek_ignores_is_not_recorded_as_applied(run, server):
    reply = said(message={"reasoning_content": "Hm."}, model="deepseek-reasoner")
    server.intercept = lambda seen: reply
    flags = ["--reasoning_effort", "medium", "--presence_penalty", 1.5]
    run(server, *flags, "--limit", 1)
    result = run(server, *flags)
    effort, penalty = (result.settings[n] for n in ("reasoning_effort", "presence_penalty"))
    assert (result.code, effort.value, effort.source) == (0, "high", "server")
    assert (penalty.value, penalty.source, penalty.unused[0].value) == (None, "server", 1.5)


@pytest.mark.parametrize(("temperature", "limit", "claimed"), [(0.2, 1, 0), (0.2, 3, 0), (1, 3, 1)])
def test_only_many_repeats_show_an_ignored_temperature(run, server, temperature, limit, claimed):
    server.intercept = answering({})
    result = run(server, "--temperature", temperature, "--n_samples", 4, "--limit", limit)
    assert ("server_ignores_temperature" in result.settings) == claimed


@pytest.mark.parametrize(
    ("flags", "variable"),
    [
        ([], None),
        (["--backend", "openai"], "OPENAI_API_KEY"),
        (["--api_key_env", "OPENAI_API_KEY"], "OPENAI_API_KEY"),
    ],
)
def test_a_providers_key_goes_only_where_the_user_sent_it(
    run, server, monkeypatch, flags, variable
):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    server.intercept = answering({})
    result = run(server, *flags, backend=None)
    assert result.settings["api_key_env"].value == variable
    assert any("made-up" in str(seen.headers) for seen in server.seen) == bool(variable)


@pytest.mark.parametrize("host", ["openai", "anthropic"])
def test_a_providers_own_host_gets_its_key(overt_cli, monkeypatch, host):
    """The address alone names the backend, so no request is sent."""
    monkeypatch.setattr("overt.backends.servers.recognition._get", None)
    monkeypatch.setenv(variable := f"{host.upper()}_API_KEY", "made-up")
    shown = overt_cli("config", "show", "m", "--json", "--base_url", f"https://api.{host}.com/v1")
    assert json.loads(shown.out)["settings"]["api_key_env"]["value"] == variable


def test_a_run_goes_on_when_the_servers_template_prints_another_date(run):
    with VllmStandIn() as server:
        encode = server.writer.encode

        def dated(day):
            return lambda prompt: [*map(ord, f"Today: {day}\n"), *encode(prompt)]

        server.writer.encode = dated("03 Mar 2026")
        run(server, "--limit", 1, "--generation_only", backend="vllm")
        server.writer.encode = dated("04 Mar 2026")
        result = run(server, "--generation_only", backend="vllm")
        assert "prints the date" in result.err
        assert [prompt.text[7:9] for prompt in result.run.prompts()] == ["03", "04", "04"]
        server.writer.encode = dated("someday")
        assert "has changed" in run(server, "--generation_only", backend="vllm").err
