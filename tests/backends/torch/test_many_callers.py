"""A session that lives long: requests that are abandoned, and what it keeps between requests."""

from concurrent.futures import Future
from dataclasses import replace

import pytest

from overt.backends.torch import backend as torch_backend
from overt.backends.torch.continuous.runner import SlotRunner
from overt.backends.torch.padded.generate import PaddedModel
from overt.records import Request
from tests.support.decoding import make_job


def served(**settings):
    return replace(make_job([], **settings), has_many_callers=True, has_turns=True)


def request(name, prompt="x ="):
    return Request("t", name, prompt, (0,), abandoned=Future())


def drain(session):
    while session.advance():
        pass


@pytest.fixture
def steps(monkeypatch):
    """Each step that the fast path computes."""
    seen, run = [], SlotRunner.run
    monkeypatch.setattr(
        SlotRunner, "run", lambda self, step: (seen.append(step), run(self, step))[1]
    )
    return seen


@pytest.fixture
def small_cache(monkeypatch):
    def shrink(**changes):
        limits_for = torch_backend.limits_for
        monkeypatch.setattr(
            torch_backend, "limits_for", lambda *given: replace(limits_for(*given), **changes)
        )

    return shrink


def test_a_request_that_has_not_begun_is_cancelled(backend):
    left, kept = request("left"), request("kept")
    with backend.session(served(max_new_tokens=5)) as session:
        [cancelled], [answered] = session.submit(left), session.submit(kept)
        left.abandoned.set_result(None)
    assert cancelled.cancelled()
    assert answered.result().completion_tokens == 5


def test_a_future_that_its_caller_cancels_ends_no_session(fast):
    with fast.session(served(max_new_tokens=2)) as session:
        [cancelled], [answered] = session.submit(request("left")), session.submit(request("kept"))
        cancelled.cancel()
    assert answered.result().completion_tokens == 2


@pytest.mark.parametrize("prompt", ["x =", "x = 1; " * 10], ids=["decoding", "prefill"])
def test_a_running_request_ends_at_once_and_changes_no_other(fast, steps, small_cache, prompt):
    small_cache(tokens=8)
    left, kept = request("left", prompt), request("kept", "def f")
    with fast.session(served(max_new_tokens=30)) as session:
        [answered], [ended] = session.submit(kept), session.submit(left)
        for _ in range(3):
            session.advance()
        left.abandoned.set_result(None)
        before = len(steps)
        session.advance()
        assert (ended.done(), answered.done(), len(steps)) == (True, False, before)
        drain(session)
        [alone] = session.submit(kept)
    assert answered.result() == alone.result()


@pytest.mark.parametrize("beams", [1, 2])
def test_a_request_ends_inside_a_call_of_transformers_generate(general, monkeypatch, beams):
    left, scored, generate = request("left"), [], PaddedModel.generate
    general.load()

    def leaving(self, *given, **named):
        left.abandoned.set_result(None)
        scored.append(generate(self, *given, **named))
        return scored[-1]

    monkeypatch.setattr(PaddedModel, "generate", leaving)
    with general.session(served(max_new_tokens=50, num_beams=beams)) as session:
        [ended] = session.submit(left)
    assert ended.result().completion_tokens == 1
    assert scored[0].shape[1] <= ended.result().prompt_tokens + 2


def test_a_session_reuses_each_conversation_in_a_cache_of_bounded_size(fast, steps, small_cache):
    small_cache(slots=200, slots_for_conversations=200)
    with fast.session(served(max_new_tokens=2)) as session:
        for number in range(30):
            first = f"{number} " + "x = 1; " * 8
            for prompt in (first, first + "more"):
                session.submit(request("same", prompt))
                before = len(steps)
                drain(session)
            assert sum(len(step.tokens) for step in steps[before:]) < 8
    assert max(step.cache_size for step in steps) <= 200


def test_a_sample_that_outgrows_a_fixed_cache_ends_alone(fast, small_cache):
    small_cache(slots=40, slots_for_conversations=40, fixed=True)
    with fast.session(served(max_new_tokens=9)) as session:
        [long], [short] = session.submit(request("a", "x" * 35)), session.submit(request("b"))
    assert (long.result().finish_reason, short.result().finish_reason) == ("context", "length")
