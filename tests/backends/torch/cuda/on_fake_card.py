"""The CUDA runner at a card's sizes, on the fake card. `test_fake_card.py` runs this file."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import Qwen2Config, Qwen2ForCausalLM

from overt.backends.engine.decoder import Advance
from overt.backends.engine.prefixes import PrefixCache
from overt.backends.engine.rows import Owner, Rows
from overt.backends.engine.runner import ModelStep
from overt.backends.engine.scheduler import Scheduler
from overt.backends.engine.tokenizer import Encoded
from overt.backends.torch.cuda import executor, rowwise
from overt.backends.torch.cuda.device import working_on
from overt.backends.torch.cuda.path import CudaPath, ModelTraits
from overt.backends.torch.cuda.runner import SharedExecutor
from tests.support.fake_card import DEVICE, MEMORY, fake_card

VOCABULARY = 152064


def qwen_7b(layers):
    """Qwen2.5-7B with fewer layers. With two, it has 1.6 billion parameters."""
    config = Qwen2Config(
        vocab_size=VOCABULARY,
        hidden_size=3584,
        intermediate_size=18944,
        num_attention_heads=28,
        num_key_value_heads=4,
        num_hidden_layers=layers,
    )
    with torch.device("meta"):
        return Qwen2ForCausalLM(config).to(torch.bfloat16).eval()


@pytest.fixture(scope="module")
def module_card():
    with fake_card() as card:
        yield card


@pytest.fixture
def card(module_card):
    """The card. A test fails if it leaves a fault there."""
    yield module_card
    faults, module_card.faults = module_card.faults, set()
    assert not faults


@pytest.fixture(scope="module")
def path(module_card):
    traits = ModelTraits(experts=False, quantised=False, borrowed=False, context=32768)
    path = CudaPath("cuda:0", "bfloat16", traits)
    path.start(qwen_7b(layers=2), threading.RLock())
    yield path
    path.stop()


def random_prompts(count, length):
    return np.random.default_rng(length).integers(VOCABULARY, size=(count, length)).tolist()


def run_job(runner, limits, prefixes, prompts, *, samples, new_tokens):
    """Returns the steps, and each sample's tokens. A prompt's samples part at their first token."""
    rows, steps, finished = Rows(logprobs=False), [], []
    scheduler = Scheduler(rows, limits, prefixes, share=True, keep_all=True)
    reader = SimpleNamespace(due=1, forced=())
    for ids in map(tuple, prompts):
        prompt = Encoded("", ids, ids, new_tokens, "length")
        scheduler.add(np.array([rows.add(Owner(None, prompt, reader, {}))]))
    while scheduler:
        step, choosing, _ = scheduler.plan()
        logits = runner.run(step)
        assert logits.shape == (len(step.logits), VOCABULARY) and logits.is_cuda
        steps.append(step)
        starting = choosing[rows.length[choosing] == rows.start[choosing]].tolist()
        forks = [(row, rows.fork(row)) for row in starting for _ in range(samples - 1)]
        growing = np.array([*choosing, *(child for _, child in forks)], np.int64)
        rows.reserve(rows.length.max() + 1)
        rows.tokens[growing, rows.length[growing]] = growing
        rows.length[growing] += 1
        ended = growing[rows.length[growing] == rows.end[growing]].tolist()
        finished += [rows.tokens[row, : rows.length[row]].tolist() for row in ended]
        scheduler.finish(Advance(forks, ended))
    return steps, finished


class Bookkeeper:
    """Stands before an executor, and keeps on the host which tokens its KV cache holds.

    The runner's slot table then lies on the host too, where it has values.
    """

    device = torch.device("cpu")

    def __init__(self, executor):
        self._executor, self.slots, self.sizes = executor, executor.slots, executor.sizes
        self._tokens = np.full(self.slots, -1)
        self.attended = set()
        """For each segment of each step, the tokens that the table leads its attention to."""

    def run(self, step, slots, table):
        self._tokens[slots] = step.tokens
        for row, last in zip(step.rows, step.positions[step.counts.cumsum() - 1], strict=True):
            self.attended.add(tuple(self._tokens[table.numpy()[row, : last + 1]].tolist()))
        with working_on(DEVICE):
            return self._executor.run(step, slots, table.to(DEVICE))


def test_the_runner_starts_with_graphs_and_a_cache_of_a_million_tokens(card, path):
    assert not path.obstacle and not path.plain and path.checked.value
    assert path.shared.slots > 1_000_000 and path.shared.limits(None).rows == 2048
    assert card.captures >= len(executor.SIZES)
    assert {"attend", "merge", "store", "product", "rms_norm", "gate", "rotate"} <= {*card.launches}


def test_a_job_of_hundreds_of_rows_only_replays_graphs(card, path):
    prompts = random_prompts(30, 300) + random_prompts(2, 20_000)
    launches, replays = card.launches.copy(), card.replays
    with path.shared.runner() as runner:
        steps, finished = run_job(
            runner, path.shared.limits(None), PrefixCache(), prompts, samples=20, new_tokens=30
        )
    assert len(finished) == 640 and max(len(step.rows) for step in steps) > 600
    assert card.launches == launches and card.replays == replays + len(steps)


def test_a_second_job_adopts_the_prefixes_that_the_first_left(card, path):
    books, prefixes = Bookkeeper(path.shared.executor), PrefixCache()
    shared, launches = SharedExecutor(books, threading.RLock()), card.launches.copy()
    with shared.runner() as runner:
        job = runner, shared.limits(None), prefixes
        _, replies = run_job(*job, random_prompts(50, 1500), samples=4, new_tokens=3)
        # In another order, so that no row of the runner's table is right by being left as it was.
        prompts = [[*reply, 1, 2, 3, 4, 5] for reply in reversed(replies)]
        books.attended.clear()
        steps, _ = run_job(*job, prompts, samples=1, new_tokens=1)
    # A reply's last token was drawn, but never computed.
    assert sum(len(step.tokens) for step in steps) == 200 * (1 + 5)
    assert books.attended == set(map(tuple, prompts))
    assert card.launches == launches


def small_executor(monkeypatch):
    """One with two graphs, which is quick to build."""
    monkeypatch.setattr(executor, "SIZES", [16, 32])
    speedups = executor.Speedups(invariant=True, graphs=True, fuse=True, owned=True, dense=True)
    with working_on(DEVICE):
        return executor.Executor(qwen_7b(layers=1), speedups)


def test_the_cache_takes_most_of_a_card_and_gives_it_back(card, monkeypatch):
    monkeypatch.setattr(executor, "MOST_SLOTS", 1 << 40)
    before, built = card.used, small_executor(monkeypatch)
    assert 0.8 * MEMORY < card.used < 0.95 * MEMORY
    built.release()
    assert card.used - before < 0.05 * MEMORY


def first_compile_in_a_capture(slots):
    if torch.cuda.is_current_stream_capturing():
        rowwise.mean(slots.new_empty(1, 77, dtype=torch.float32))


@pytest.mark.parametrize(
    ("planted", "fault"),
    [
        (lambda slots: slots[0].item(), "waits for the card in a capture"),
        (lambda slots: bool(slots.any()), "waits for the card in a capture"),
        (lambda slots: slots.cpu(), "uses the host in a capture"),
        (lambda slots: torch.zeros(4).to(slots.device), "uses the host in a capture"),
        (lambda slots: torch.tensor([1], device=slots.device), "uses the host in a capture"),
        (lambda slots: rowwise.mean(torch.zeros(1, 8)), "mean is given a host tensor"),
        (lambda slots: slots.index_select(0, torch.arange(2)), "mixes the host and the card"),
        (lambda slots: rowwise.mean(slots.new_empty(0, 8)), "mean has the grid (0,)"),
        (first_compile_in_a_capture, "mean is compiled in a capture"),
    ],
)
def test_a_fault_that_is_planted_in_a_step_is_found(card, monkeypatch, planted, fault):
    monkeypatch.setattr(executor, "store", lambda keys, values, cache, slots: planted(slots))
    small_executor(monkeypatch)
    assert any(noted.endswith(fault) for noted in card.faults), card.faults
    card.faults.clear()


def test_a_graph_that_outlives_its_tensors_is_found(card, monkeypatch):
    shared = SharedExecutor(small_executor(monkeypatch), threading.RLock())
    shared.executor._attention.reserve(shared.slots)
    with shared.runner() as runner:
        runner.run(ModelStep.of(np.arange(3)[None], [0], [[1, 2, 3]]))
    assert card.faults == {"a graph uses a tensor that was freed"}
    card.faults.clear()
