"""What every backend does with one model and one config. transformers is the oracle.

A backend that marks a setting as unsupported passes by refusing it by name.
"""

import importlib.util
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from overt.backends.interface import Job
from overt.backends.registry import check_support, rules_of
from overt.backends.sessions import generate
from overt.config.generation_config import GenerationConfig
from overt.errors import ConfigError, ServerError
from overt.models.model import Model, parts_of
from overt.records import Request
from overt.settings.groups import WORKSPACE_NAMES, DecodeSettings, declared
from overt.settings.layers import as_json
from tests.support import processes
from tests.support.conformance_model import (
    BUDGET,
    CHAT,
    END_ID,
    MARK,
    MARK_ID,
    OLLAMA_TEMPLATE,
    Writer,
)
from tests.support.scripted import write_task
from tests.support.stand_ins import CONTEXT, MODEL, STAND_INS
from tests.support.torch_side import in_torch

TARGETS = [
    "torch",
    pytest.param("jax", marks=pytest.mark.slow),
    pytest.param("tensorflow", marks=pytest.mark.slow),
    "llamacpp",
    pytest.param("ollama", marks=pytest.mark.slow),
    "ollama stand-in",
    "vllm stand-in",
    "sglang stand-in",
    "openai stand-in",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("conformance")
    in_torch("tests.support.conformance_model:build", str(path))
    return path


@pytest.fixture(scope="module")
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.fixture(scope="module")
def plain(expected):
    """A greedy run that holds no special token."""
    return expected["plain"][0]


@pytest.fixture(scope="module", params=TARGETS)
def model(request, tmp_path_factory):
    target, backend = request.param, request.param.split()[0]
    local = backend in ("torch", "jax", "tensorflow")
    for module in {backend, "keras_hub"} if local and backend != "torch" else {"torch"}:
        if not importlib.util.find_spec(module):
            pytest.skip("torch is missing" if module == "torch" else ".ci/keras runs this test")
    folder = request.getfixturevalue("folder")
    with ExitStack() as stack:
        server = {}
        if not local:
            url = stack.enter_context(serving(target, folder, tmp_path_factory.mktemp("server")))
            server = {"base_url": url, "served_model_name": MODEL}
        yield stack.enter_context(
            Model.from_pretrained(folder, backend=backend, max_new_tokens=BUDGET, **server)
        )


@contextmanager
def serving(target, folder, scratch):
    if target.endswith("stand-in"):
        with STAND_INS[target.split()[0]](Writer(folder)) as stand_in:
            yield stand_in.url
        return
    from tests.support.gguf import write_gguf

    gguf = write_gguf(folder, scratch / "tiny.gguf")
    if target == "llamacpp":
        # Each of these would show in the output unless every request overrides it.
        own = "--temp 2 --repeat-penalty 3 --presence-penalty 2 --mirostat 2 --ignore-eos"
        sizes = f"--ctx-size {2 * CONTEXT} --parallel 2 --cache-type-k f32 --cache-type-v f32"
        server = processes.llama_server(gguf, scratch, *own.split(), *sizes.split())
    else:
        own = ["stop e", "repeat_penalty 3", "top_k 5", f"num_ctx {CONTEXT}", "num_thread 1"]
        lines = [f"FROM {gguf}", f'TEMPLATE """{OLLAMA_TEMPLATE}"""']
        lines += [f"PARAMETER {parameter}" for parameter in own]
        server = processes.ollama_server("\n".join(lines), MODEL, scratch)
    with server as url:
        yield url


def backend_of(model):
    return model.explain()["backend"].value


def honours(model, name, **settings):
    """Whether the backend takes `settings`. If it says not, it has to refuse `name`."""
    marked = check_support(backend_of(model), GenerationConfig(**settings), DecodeSettings())
    if marked[name].support != "unsupported":
        return True
    with pytest.raises(ConfigError, match=f"{name} is .* cannot honour"):
        model.generate("x", **settings)
    return False


def texts(completions):
    return [completion.text for completion in completions]


def test_greedy_texts_of_uneven_prompts_are_transformers(model, expected):
    runs = expected["plain"]
    made = model.generate([run["prompt"] for run in runs])
    assert [(c.text, c.finish_reason, c.prompt_tokens, c.completion_tokens) for c in made] == [
        (run["text"], "length", run["prompt_tokens"], BUDGET) for run in runs
    ]


def test_config_show_the_backend_and_the_stored_run_hold_the_same_settings(
    model, tmp_path, overt_cli, monkeypatch
):
    spec, backend = parts_of(model)
    opened, jobs, session = [], [], backend.session
    monkeypatch.setattr("overt.models.spec.open_backend", lambda *a: opened.append(a[2]) or backend)
    monkeypatch.setattr(backend, "session", lambda job: jobs.append(job) or session(job))
    monkeypatch.setattr(backend, "close", lambda: None)
    (tmp_path / "mine.toml").write_text("temperature = 0.7\ntop_p = 0.9\n")
    flags = ["--model", spec.name, "--generation_config", tmp_path / "mine.toml", "--seed", 3]
    flags += ["--tasks", f"starter,{write_task(tmp_path / 'add.jsonl', 1)}", "--limit", 1]
    flags += ["--max_new_tokens", 2, "--top_p", 0.8, "--n_samples", 2, "--generation_only"]
    for name in ("backend", "base_url", "served_model_name"):
        flags += [f"--{name}", value] if (value := getattr(spec.load, name)) else []
    shown = json.loads(overt_cli("config", "show", *flags, "--json").out)
    ran = overt_cli("run", *flags, "--output", tmp_path / "run")
    assert ran.code == 0, ran.err
    stored = json.loads((tmp_path / "run" / "run.json").read_text())

    for task, job in zip(["starter", "add"], jobs, strict=True):
        printed, kept = (
            told["settings"] | told["tasks"][task]["settings"] for told in (shown, stored)
        )
        assert printed.keys() == declared().keys() - WORKSPACE_NAMES
        applied = as_json(vars(opened[0]) | vars(job.config) | vars(job.decoding))
        for name, entry in printed.items():
            if name in applied and entry["source"] != "server":
                assert entry["value"] == applied[name], name
            # The backend says what it found for a value that the record leaves open.
            left_open = name in ("device", "modeltype", "decoding_path", "precision", "batch_size")
            if left_open and entry["value"] in ("auto", None):
                assert entry["source"] == kept[name]["source"], name
            elif name == "served_model_name" and kept[name]["source"] == "server":
                assert "whatever name is sent" in kept[name]["note"]
            else:
                assert entry == kept[name], name


def test_a_chat_goes_through_the_template_once(model, expected):
    [made] = model.generate(
        CHAT[1]["content"], chat=True, system_prompt=CHAT[0]["content"], max_new_tokens=6
    )
    assert (made.text, made.prompt_tokens) == (
        expected["chat"]["text"],
        expected["chat"]["prompt_tokens"],
    )


def test_the_end_token_ends_the_text_and_is_left_out(model, expected):
    [made] = model.generate(expected["ending"]["prompt"])
    assert (made.text, made.finish_reason) == (expected["ending"]["text"], "eos")


def test_a_second_end_token_ends_the_text(model, plain):
    at = next(i for i in range(3, BUDGET) if plain["ids"][i] not in plain["ids"][:i])
    ends = {"eos_token_id": [END_ID, plain["ids"][at]]}
    if honours(model, "eos_token_id", **ends):
        [made] = model.generate(plain["prompt"], **ends)
        assert (made.text, made.finish_reason) == ("".join(plain["pieces"][:at]), "eos")


def test_the_last_of_six_stop_strings_cuts_as_literal_text(model, plain):
    text = plain["text"]
    stops = [".*.*", "(((((", "\\d+\\d+", "[a-z]", text[15:19], text[6:10]]
    [made] = model.generate(plain["prompt"], stop_strings=stops)
    assert (made.text, made.finish_reason) == (text[: text.index(stops[-1])], "stop")


def test_a_special_token_can_be_a_stop_string(model, expected):
    if backend_of(model) == "openai":
        pytest.skip("does not apply: the API shows neither special tokens nor their ids")
    run = expected["marked"]
    [made] = model.generate(run["prompt"], stop_strings=[MARK])
    before = run["pieces"][: run["ids"].index(MARK_ID)]
    assert (made.text, made.finish_reason) == ("".join(before), "stop")


def test_a_repetition_penalty_holds_in_greedy_decoding(model, expected, plain):
    penalised = expected["penalised"]
    assert not plain["text"].startswith(penalised["text"])
    if honours(model, "repetition_penalty", repetition_penalty=3.0):
        made = model.generate(plain["prompt"], repetition_penalty=3.0, max_new_tokens=8)
        assert texts(made) == [penalised["text"]]


def test_a_suppressed_token_never_comes(model, plain):
    banned = {"suppress_tokens": plain["ids"][:1]}
    if honours(model, "suppress_tokens", **banned):
        [made] = model.generate(plain["prompt"], **banned)
        assert made.token_ids
        assert plain["ids"][0] not in made.token_ids


def test_no_filter_is_on_unless_it_is_set(model, plain):
    made = model.generate(plain["prompt"], temperature=100.0, max_new_tokens=1, n_samples=120)
    assert len(set(texts(made))) > 50


@pytest.mark.parametrize(
    ("name", "value", "temperature"), [("top_k", 3, 5.0), ("top_p", 0.2, 3.0), ("min_p", 0.5, 3.0)]
)
def test_a_filter_keeps_what_transformers_keeps(model, expected, plain, name, value, temperature):
    settings = {name: value, "temperature": temperature}
    if not honours(model, name, **settings):
        return
    drawn = set(texts(model.generate(plain["prompt"], max_new_tokens=1, n_samples=50, **settings)))
    if "before the temperature" in rules_of(backend_of(model))[name].note:
        assert drawn <= set(expected[name])
    else:
        assert drawn == set(expected[name])


def test_a_sample_depends_on_the_seed_and_its_number_alone(model, expected):
    first, second = (run["prompt"] for run in expected["plain"][:2])
    settings = {"temperature": 3.0, "max_new_tokens": 6}
    alone = texts(model.generate(first, n_samples=3, **settings))
    assert len(set(alone)) == 3
    assert texts(model.generate([second, first], n_samples=4, **settings))[4:7] == alone
    assert texts(model.generate(first, n_samples=3, seed=1, **settings)) != alone


def test_max_length_counts_the_prompt(model, plain):
    limit = {"max_length": plain["prompt_tokens"] + 5}
    if honours(model, "max_length", **limit):
        [made] = model.generate(plain["prompt"], **limit)
        assert (made.text, made.finish_reason) == ("".join(plain["pieces"][:5]), "length")


def test_a_prompt_that_does_not_fit_is_never_cut_and_the_rest_goes_on(model, plain):
    requests = [
        Request("t", "long", "x" * 2 * CONTEXT, (0,)),
        Request("t", "ok", plain["prompt"], (0,)),
    ]
    job, made = Job(model.generation_config, DecodeSettings()), {}
    try:
        for completion in generate(parts_of(model)[1], job, requests):
            made[completion.problem_id] = completion.text, completion.finish_reason
    except ServerError:
        # The API's refusal does not tell the prompt's fault from the budget's, so it stays pending.
        assert backend_of(model) == "openai"
    else:
        assert made.pop("long") == ("", "context")
    assert made == {"ok": (plain["text"], "length")}


def test_a_full_context_is_told_from_a_spent_budget(model):
    if backend_of(model) == "openai":
        pytest.skip("does not apply: the API refuses a budget that the context cannot hold")
    [made] = model.generate("y" * (CONTEXT - 3))
    assert made.finish_reason == "context"
    assert made.completion_tokens in (3, 4)


def test_streamed_pieces_add_up_to_the_text(model, plain):
    pieces, stop = [], plain["text"][6:10]
    [made] = model.generate(plain["prompt"], stop_strings=[stop], on_text=pieces.append)
    assert "".join(pieces) == made.text == plain["text"].split(stop)[0]


def test_a_servers_streamed_answer_is_the_plain_one(model, plain):
    spec, _ = parts_of(model)
    if spec.load.base_url is None:
        pytest.skip("does not apply: only a server streams its answer")
    server = {"backend": spec.load.backend, "base_url": spec.load.base_url, "stream": True}
    with Model.from_pretrained(spec.name, served_model_name=MODEL, **server) as streaming:
        made = streaming.generate([plain["prompt"], CHAT], max_new_tokens=6)
    assert made == model.generate([plain["prompt"], CHAT], max_new_tokens=6)


def test_threads_get_their_own_texts(model, expected):
    with ThreadPoolExecutor(4) as pool:
        made = pool.map(lambda run: model.generate(run["prompt"])[0], expected["plain"])
    assert texts(made) == [run["text"] for run in expected["plain"]]


def test_every_active_setting_is_marked_or_left_to_the_server(model):
    entries = model.explain()
    names = declared([GenerationConfig, DecodeSettings])
    active = {name: entries[name] for name in names if entries[name].active}
    assert active["max_new_tokens"].support == "applied"
    assert [n for n, e in active.items() if not (e.support or e.source == "server" or e.note)] == []


def test_beam_search_is_done_or_refused(model, plain):
    if honours(model, "num_beams", num_beams=2):
        made = model.generate(plain["prompt"], num_beams=2, n_samples=2, max_new_tokens=4)
        assert len(set(texts(made))) == 2
