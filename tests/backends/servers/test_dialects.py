import json

import pytest

from overt.backends.registry import check_support, example_request
from overt.config.generation_config import GenerationConfig
from overt.errors import ConfigError, InputError
from overt.records import Message
from overt.settings.groups import DecodeSettings
from overt.settings.loading import SERVERS, LoadSettings
from tests.support.jobs import run_job
from tests.support.served import CHAT, connect, job, outcome
from tests.support.stand_ins import (
    MODEL,
    STAND_INS,
    Answer,
    OllamaStandIn,
    OpenAIStandIn,
    Parrot,
    VllmStandIn,
    refusal,
)

SIX_STOPS = ["\nclass", "\ndef", "\n#", "\n@", "\nprint", "\nif"]
NEUTRAL = {
    "llamacpp": {"top_k": 0, "min_p": 0, "typical_p": 1, "repeat_penalty": 1, "n_predict": 256},
    "vllm": {"top_k": -1, "min_p": 0, "repetition_penalty": 1, "max_tokens": 256},
    "sglang": {"top_k": -1, "min_p": 0, "repetition_penalty": 1, "max_tokens": 256},
    "ollama": {"top_k": 0, "min_p": 0, "typical_p": 1, "repeat_penalty": 1, "num_predict": 256},
    "openai": {"max_tokens": 256},
}


def fields(backend, config, **decoding):
    request = example_request(
        "m", LoadSettings(backend=backend), config, DecodeSettings(**decoding)
    )
    return {**request["body"], **request["body"].get("options", {})}


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("backend", NEUTRAL)
def test_a_request_carries_the_neutral_values_and_temperature_zero(backend, chat):
    shared = {"temperature": 0, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0}
    wanted = NEUTRAL[backend] | shared
    sent = fields(backend, GenerationConfig(), chat=chat)
    assert {name: sent[name] for name in wanted} == wanted


@pytest.mark.parametrize("backend", SERVERS)
def test_inactive_sampling_values_are_not_sent(backend):
    config = GenerationConfig(temperature=0.7, top_p=0.5).override(do_sample=False)
    sent = fields(backend, config)
    assert (sent["temperature"], sent.get("top_p", 1)) == (0, 1)


@pytest.mark.parametrize("prompt", ["<prompt>", (Message("user", "<prompt>"),)])
@pytest.mark.parametrize("backend", STAND_INS)
def test_the_request_that_is_shown_is_the_one_that_is_sent(backend, prompt):
    asked = job([prompt], temperature=0.3, top_p=0.9, stop_strings=SIX_STOPS)
    with STAND_INS[backend]() as server, connect(server.url, backend=backend) as opened:
        list(run_job(opened, asked))
    settings = LoadSettings(backend=backend, base_url=server.url)
    decoding = DecodeSettings(chat=not isinstance(prompt, str))
    shown = example_request(MODEL, settings, asked.config, decoding)
    assert shown["url"] == server.url + server.seen[-1].route
    seeds = [body.get("options", body).pop("seed") for body in (shown["body"], server.bodies[0])]
    assert json.dumps(shown["body"]) == json.dumps(server.bodies[0])
    assert all(isinstance(seed, int) for seed in seeds)


@pytest.mark.parametrize("backend", STAND_INS)
def test_each_sample_has_its_own_seed_within_32_bits(backend):
    with STAND_INS[backend]() as server, connect(server.url, backend=backend) as opened:
        made = list(run_job(opened, job(["a", "b"], samples=10, temperature=0.8)))
    seeds = {body.get("options", body)["seed"] for body in server.bodies}
    assert len({c.id for c in made}) == len(seeds) == 20
    assert all(0 <= seed < 2**31 for seed in seeds)


@pytest.mark.parametrize("backend", ["openai", "vllm", "sglang"])
def test_a_server_that_takes_four_stop_strings_is_cut_at_all_six(backend):
    asked = job(stop_strings=SIX_STOPS)
    with (
        STAND_INS[backend](Parrot(" return 1\nif x\nclass A")) as server,
        connect(server.url, backend=backend) as opened,
    ):
        [made] = run_job(opened, asked)
    assert server.bodies[0]["stop"] == SIX_STOPS[:4]
    assert (made.text, made.finish_reason) == (" return 1", "stop")
    recorded = check_support(backend, asked.config, asked.decoding)["stop_strings"]
    assert recorded.support == "emulated"
    assert "the client cuts at all" in recorded.note


def test_a_server_that_takes_no_stop_string_and_another_budget_field(caplog):
    def picky(seen):
        if "max_tokens" in seen.body:
            return refusal(400, "'max_tokens' is not supported. Use 'max_completion_tokens'.")
        if "stop" in seen.body:
            return refusal(400, "Unsupported parameter: 'stop' is not supported with this model.")
        return None

    with (
        OpenAIStandIn(Parrot(" return 1\ndef g")) as server,
        connect(server.url, backend="openai", max_requests=1) as opened,
    ):
        server.intercept = picky
        made = list(run_job(opened, job(samples=3, stop_strings=SIX_STOPS)))
    assert [c.text for c in made] == [" return 1"] * 3
    assert [body.get("max_completion_tokens") for body in server.bodies] == [None, 32, 32, 32, 32]
    assert caplog.text.count("the client alone cuts") == 1


def test_a_refusal_that_only_mentions_stop_is_not_sent_again_and_again():
    with OpenAIStandIn() as server, connect(server.url, backend="openai") as opened:
        server.intercept = lambda seen: refusal(400, "please stop")
        made, error = outcome(opened, job(stop_strings=["\ndef"]))
    assert (made, len(server.bodies)) == ([], 2)
    assert "please stop" in str(error)


@pytest.mark.parametrize("backend", ["openai", "vllm"])
def test_null_content_at_the_length_limit_is_one_truncated_sample(backend):
    choice = {"message": {"content": None, "reasoning": "Let me"}, "finish_reason": "length"}
    with STAND_INS[backend]() as server, connect(server.url, backend=backend) as opened:
        server.intercept = lambda seen: Answer({"choices": [choice]})
        [made] = run_job(opened, job([CHAT]))
    assert (made.text, made.finish_reason, len(server.bodies)) == ("", "length", 1)


@pytest.mark.parametrize(
    "body",
    [
        {"choices": [{"text": "    ret", "finish_reason": "abort"}]},
        {"choices": [{"text": 7, "finish_reason": "stop"}]},
        {"choices": []},
        {"error": {"message": "upstream failed"}},
        "<html>Sign in</html>",
        [],
    ],
)
def test_an_answer_that_is_not_the_models_is_never_a_sample(body):
    with OpenAIStandIn() as server, connect(server.url, backend="openai") as opened:
        server.intercept = lambda seen: Answer(body)
        made, error = outcome(opened, job())
    assert made == []
    assert error is not None


def test_vllm_names_its_models_when_asked_for_another():
    with VllmStandIn() as server, connect(server.url, "other", backend="vllm") as opened:
        _, error = outcome(opened, job())
    assert "--served_model_name served" in error.hint
    assert server.bodies == []


def test_vllm_without_its_tokenizer_route_refuses_max_length():
    with VllmStandIn() as server, connect(server.url, backend="vllm") as opened:
        server.tell = lambda route, body: None
        assert outcome(opened, job())[0][0].text == "\n    return a + b\n"
        with pytest.raises(InputError, match="cannot count tokens"):
            list(run_job(opened, job(max_new_tokens=None, max_length=50)))


def test_what_a_server_tells_of_itself_is_traced_to_it():
    asked = job()
    with VllmStandIn() as server, connect(server.url, backend="vllm") as opened:
        told = opened.describe(asked.config, asked.decoding)
    assert told.libraries == {"vllm": "0.11.0"}
    assert {name: (e.value, e.source) for name, e in told.entries.items()} == {
        "context_size": (256, "server"),
        "batch_invariant": (False, "default"),
        "server_weights": ("org/weights", "server"),
    }


@pytest.mark.parametrize(
    ("version", "family", "refused"),
    [("0.15.1", "qwen3moe", True), ("0.15.1", "qwen2", False), ("0.30.0", "qwen3moe", False)],
)
def test_a_penalty_that_ollama_would_ignore_is_refused(version, family, refused):
    with OllamaStandIn() as server, connect(server.url, backend="ollama") as opened:
        server.version, server.family = version, family
        if refused:
            with pytest.raises(ConfigError, match=r"repetition_penalty is 1\.1.*ignores it"):
                list(run_job(opened, job(repetition_penalty=1.1)))
        else:
            list(run_job(opened, job(repetition_penalty=1.1)))
    assert [body["options"]["repeat_penalty"] for body in server.bodies] == [1.1] * (not refused)


def test_an_ollama_that_shortens_prompts_is_refused():
    with OllamaStandIn() as server, connect(server.url, backend="ollama") as opened:
        server.version = "0.9.6"
        with pytest.raises(InputError, match=r"Ollama 0\.9\.6 shortens a prompt"):
            opened.load()


def test_ollama_giving_up_on_a_repeated_token_is_a_truncated_sample():
    with OllamaStandIn() as server, connect(server.url, backend="ollama") as opened:
        server.intercept = lambda seen: Answer({"response": "\n" * 31, "done": False})
        [made] = run_job(opened, job())
    assert (made.text, made.finish_reason) == ("\n" * 31, "length")


def test_an_empty_prompt_is_refused():
    with OllamaStandIn() as server, connect(server.url, backend="ollama") as opened:  # noqa: SIM117
        with pytest.raises(InputError, match="empty prompt"):
            list(run_job(opened, job([""])))
