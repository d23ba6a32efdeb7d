"""Speed changes no answer: not batching, sharing, speculation, resuming or a lack of memory."""

import itertools
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from scipy.stats import chisquare

import overt
from overt.backends.engine.runner import BatchLimits
from overt.backends.torch.continuous.cpu_rows import CpuRows
from overt.backends.torch.continuous.runner import SlotRunner
from overt.errors import MachineError
from tests.support.decoding import PROMPTS, complete, make_job, open_torch, tokens_of
from tests.support.jobs import run_job
from tests.support.tiny_models import tiny_gpt2

# Few tokens are allowed, so that samples agree for a while, repeat themselves and end unevenly.
SETTINGS = {
    "temperature": 0.4,
    "top_p": 0.95,
    "max_new_tokens": 24,
    "suppress_tokens": [0, 1, *range(9, 264)],
    "eos_token_id": 2,
    "stop_strings": ["$#"],
    "repetition_penalty": 1.1,
}


def use_limits(monkeypatch, **changes):
    limits = replace(
        BatchLimits(rows=64, enough_rows=64, tokens=512, slots=9999, step_cost=16), **changes
    )
    monkeypatch.setattr("overt.backends.torch.backend.limits_for", lambda *_: limits)


@pytest.fixture(scope="module")
def expected(general):
    completions = complete(general, PROMPTS, 6, batch_size=1, **SETTINGS)
    assert {c.finish_reason for c in completions} == {"eos", "stop", "length"}
    return completions


@pytest.fixture
def steps(monkeypatch):
    """Each step of the fast path."""
    seen, run = [], SlotRunner.run
    monkeypatch.setattr(SlotRunner, "run", lambda *args: seen.append(args[1]) or run(*args))
    return seen


@pytest.mark.parametrize("share_rows", [True, False])
@pytest.mark.parametrize("batch_size", [2, 5, None])
def test_any_batch_size_and_sharing(backend, expected, batch_size, share_rows):
    settings = {**SETTINGS, "batch_size": batch_size, "share_rows": share_rows}
    assert complete(backend, PROMPTS, 6, **settings) == expected


@pytest.mark.parametrize(
    "changes", [{"slots": 60}, {"slots": 1}, {"tokens": 7}, {"step_cost": 0}, {"step_cost": 9999}]
)
def test_any_limits(fast, expected, changes, monkeypatch):
    use_limits(monkeypatch, **changes)
    assert complete(fast, PROMPTS, 6, **SETTINGS) == expected


def test_samples_added_later_or_left_by_a_resume(backend, expected):
    assert complete(backend, PROMPTS, [1, 5], **SETTINGS) == [
        c for c in expected if c.sample in (1, 5)
    ]


@pytest.mark.parametrize(
    ("settings", "kept"),
    [({}, True), ({"precision": "bfloat16"}, False), ({"share_rows": False}, False)],
)
def test_a_call_goes_on_from_the_last_only_where_that_changes_no_text(
    llama_folder, steps, settings, kept
):
    prompt, short = "import os\n" * 9, {"max_new_tokens": 3, "eos_token_id": []}
    with overt.Model.from_pretrained(llama_folder, **short, **settings) as model:
        model.generate(prompt)
        steps.clear()
        [reply] = model.generate(prompt + "x =")
        assert len(steps[0].tokens) == (3 if kept else reply.prompt_tokens)
        model.close()
        assert model.generate(prompt + "x =") == [reply]


def test_another_seed_gives_other_samples(fast, expected):
    assert complete(fast, PROMPTS, 6, seed=1, **SETTINGS) != expected


def test_sharing_computes_fewer_tokens_and_speculation_takes_fewer_steps(fast, steps, monkeypatch):
    def work(step_cost, **settings):
        use_limits(monkeypatch, step_cost=step_cost)
        steps.clear()
        complete(fast, PROMPTS, 6, **{**SETTINGS, "eos_token_id": (), **settings})
        return len(steps), sum(len(step.tokens) for step in steps)

    assert work(0)[1] < work(0, share_rows=False)[1] / 2
    loop = {"suppress_tokens": list(range(2, 264)), "stop_strings": (), "temperature": 0.01}
    assert work(16, **loop)[0] < work(0, **loop)[0]


def test_batch_size_caps_the_rows_of_a_step(fast, steps):
    fast.load()
    steps.clear()
    complete(fast, PROMPTS, 6, batch_size=3, **SETTINGS)
    assert max(len(step.rows) for step in steps) == 3


def test_samples_follow_the_models_exact_probabilities(fast, oracle):
    allowed, draws = [5, 6, 7, 8], 6000
    prompt = oracle.encode("x =")[0].tolist()

    def chance(tokens):
        with torch.no_grad():
            logits = oracle.model(torch.tensor([prompt + list(tokens)])).logits[
                0, len(prompt) - 1 :
            ]
        shares = (logits[:, allowed].double() / 2.5).softmax(-1)
        return shares[range(3), [allowed.index(token) for token in tokens]].prod().item()

    banned = [token for token in range(264) if token not in allowed]
    drawn = tokens_of(
        fast, ["x ="], draws, temperature=2.5, max_new_tokens=3, suppress_tokens=banned
    )
    counts, outcomes = Counter(map(tuple, drawn)), list(itertools.product(allowed, repeat=3))
    wanted = [draws * chance(outcome) for outcome in outcomes]
    assert chisquare([counts[o] for o in outcomes], wanted, sum_check=False).pvalue > 0.01


def failing_above(backend, most_tokens, after=0):
    """Make the model run out of memory in its last layer when it gets too many tokens."""
    backend.load()
    calls = itertools.count()

    def hook(_, inputs):
        if inputs[0].shape[:2].numel() > most_tokens and next(calls) >= after:
            raise torch.OutOfMemoryError("CUDA out of memory")

    backend._model.model.layers[-1].register_forward_pre_hook(hook)
    return backend


@pytest.mark.parametrize(
    ("loader", "most_tokens", "after"), [({}, 9, 3), ({"attn_implementation": "eager"}, 60, 0)]
)
def test_out_of_memory_shrinks_the_batch_and_loses_nothing(
    llama_folder, expected, loader, most_tokens, after, caplog
):
    backend = failing_above(open_torch(llama_folder, automodel_kwargs=loader), most_tokens, after)
    assert complete(backend, PROMPTS, 6, **SETTINGS) == expected
    assert "out of memory" in caplog.text


def test_out_of_memory_midway_on_the_general_path_repeats_no_text(llama_folder, expected):
    backend, calls = open_torch(llama_folder, automodel_kwargs={"attn_implementation": "eager"}), []
    backend.load()

    def hook(*_):
        calls.append(None)
        if len(calls) == 6:
            raise MemoryError

    backend._model.register_forward_pre_hook(hook)
    pieces = defaultdict(list)
    got = complete(backend, PROMPTS, 6, on_text=lambda i, t: pieces[i].append(t), **SETTINGS)
    assert got == expected
    assert ["".join(pieces[c.id]) for c in got] == [c.text for c in expected]


@pytest.mark.parametrize("loader", [{}, {"attn_implementation": "eager"}])
def test_no_memory_at_all_is_a_fault_of_the_machine(llama_folder, loader):
    backend = failing_above(open_torch(llama_folder, automodel_kwargs=loader), 0)
    with pytest.raises(MachineError, match="not enough memory"):
        complete(backend, PROMPTS, 2, **SETTINGS)


def test_streamed_pieces_make_up_each_text(fast, expected):
    pieces = defaultdict(list)
    complete(fast, PROMPTS, 6, on_text=lambda i, text: pieces[i].append(text), **SETTINGS)
    assert ["".join(pieces[c.id]) for c in expected] == [c.text for c in expected]
    assert max(map(len, pieces.values())) > 5


def test_threads_and_unfinished_jobs_do_not_disturb_each_other(llama_folder, expected):
    backend, beams = open_torch(llama_folder), {"num_beams": 2, "max_new_tokens": 6}
    unfinished = run_job(backend, make_job(PROMPTS, 6, **SETTINGS))
    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(next, unfinished)
        sampled = [pool.submit(complete, backend, PROMPTS, 6, **SETTINGS) for _ in range(2)]
        searched = pool.submit(complete, backend, PROMPTS, **beams)
    assert [future.result() for future in sampled] == [expected] * 2
    assert searched.result() == complete(backend, PROMPTS, **beams)
    assert {first.result(), *unfinished} == set(expected)


def test_a_request_that_joins_a_running_session_gets_the_same_texts(backend, expected):
    job, futures = make_job(PROMPTS, 6, **SETTINGS), []
    with backend.session(job) as session:
        for request in job.requests:
            futures += session.submit(request)
            assert session.advance()
    assert [future.result(0) for future in futures] == expected


@pytest.mark.parametrize("loader", [{}, {"attn_implementation": "eager"}])
def test_a_prompt_that_does_not_fit_is_not_cut_and_the_rest_goes_on(loader, tmp_path):
    backend = open_torch(tiny_gpt2(tmp_path, n_positions=64), automodel_kwargs=loader)
    got = complete(backend, ["a" * 80, "b" * 60, "c", "d" * 64], max_new_tokens=20)
    assert [(c.finish_reason, c.prompt_tokens, c.completion_tokens) for c in got] == [
        ("context", 80, 0),
        ("context", 60, 4),
        ("length", 1, 20),
        ("context", 64, 0),
    ]


def test_fused_layers_that_fail_their_check_give_way(llama_folder, expected, monkeypatch, caplog):
    monkeypatch.setattr(CpuRows, "gate", lambda _, gates, ups, gelu: gates * ups)
    assert complete(open_torch(llama_folder), PROMPTS, 6, **SETTINGS) == expected
    assert "fused layers give this model other logits" in caplog.text
