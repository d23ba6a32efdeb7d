"""The decoding loop on a toy that knows a row only through the slots that it is told to read."""

import random
import zlib
from collections import deque
from concurrent.futures import Future
from dataclasses import replace
from itertools import chain
from types import SimpleNamespace

import numpy as np
import pytest

from overt.backends.engine.arrays import Arrays, grown
from overt.backends.engine.decoder import Decoder
from overt.backends.engine.loop import decode
from overt.backends.engine.prefixes import PrefixCache
from overt.backends.engine.runner import BatchLimits
from overt.backends.engine.speculation import index_ngrams
from overt.backends.engine.tokenizer import Encoded
from overt.backends.keras import lockstep
from overt.errors import MachineError
from tests.support.decoding import make_job

LETTERS = "abcdefgh"
ROOMY = BatchLimits(rows=999, enough_rows=16, tokens=999, slots=99_999, step_cost=0)
SETTINGS = {"temperature": 0.6, "max_new_tokens": 16, "eos_token_id": 7, "stop_strings": ["ccb"]}
PROMPTS = ["abc", "abcdefabcdefabcdefabcdef", "abcdefg", "b", "gfedcba" * 3]


def encode(prompt, config, _, tools):
    ids = tuple(map(LETTERS.index, prompt))
    return Encoded(prompt, ids, ids, config.max_new_tokens, "length")


TOKENIZER = SimpleNamespace(
    special_ids=frozenset(),
    concatenates=True,
    encode=encode,
    decode=lambda ids: "".join(LETTERS[token] for token in ids),
    is_byte=lambda _: False,
)


def tangled(tokens):
    """Logits that any wrong token changes. The last token comes again often, as a draft expects."""
    digest = zlib.crc32(bytes(tokens))
    logits = np.array([digest >> 4 * at & 15 for at in range(8)], np.float32) / 6
    logits[tokens[-1]] += 2
    return logits


def cycling(tokens):
    return 99 * np.eye(8, dtype=np.float32)[(tokens[-1] + 1) % 3]


def flat(_):
    return np.zeros(8, np.float32)


class Toy:
    def __init__(self, logits=tangled, most_tokens=None, most_slots=None):
        self.logits, self.most_tokens, self.most_slots = logits, most_tokens, most_slots
        self.steps, self.largest_cache = [], 0
        self.clear()

    def run(self, step):
        """Keeps a slot table of its own, as a runner on a device does."""
        tokens, slots = len(step.tokens), step.cache_size
        if tokens > (self.most_tokens or tokens) or slots > (self.most_slots or slots):
            raise MemoryError
        self.steps.append(SimpleNamespace(rows=len(step.rows), tokens=tokens, top=step.rows.max()))
        self.largest_cache = max(self.largest_cache, slots)
        table = self.table = grown(self.table, *step.table.shape)
        rows = step.rows.repeat(step.counts)
        table[step.forks[1]] = table[step.forks[0]]
        table[step.shared[0], step.shared[1]] = step.shared[2]
        table[rows, step.positions] = step.slots
        assert step.slots.max() < slots
        self.kv_cache.update(zip(step.slots.tolist(), step.tokens.tolist(), strict=True))
        found = []
        for row, position in zip(rows[step.logits], step.positions[step.logits], strict=True):
            seen = table[row, : position + 1].tolist()
            assert seen == step.table[row, : position + 1].tolist()
            found.append(self.logits([self.kv_cache[slot] for slot in seen]))
        return np.array(found).reshape(-1, 8)

    def clear(self):
        self.kv_cache, self.table = {}, np.zeros((0, 0), np.int32)

    @property
    def tokens(self):
        return sum(step.tokens for step in self.steps)


def decoded(job, *arguments, **options):
    return chain.from_iterable(decode(job, deque(job.requests), *arguments, **options))


def run(toy, prompts, samples=1, limits=ROOMY, prefixes=None, **settings):
    job = make_job(prompts, samples, **{**SETTINGS, **settings})
    return list(decoded(job, Decoder(job, TOKENIZER, Arrays()), toy, limits, prefixes=prefixes))


def one_by_one(logits, prompts, samples, **settings):
    """Without the scheduler: each sample alone, a token at a time."""
    job = make_job(prompts, samples, **{**SETTINGS, **settings})
    decoder = Decoder(job, TOKENIZER, Arrays())
    for row in (row for r in job.requests for row in decoder.start(r, share=False)):
        while row in decoder.rows.owners:
            tokens = decoder.rows.tokens[row, : decoder.rows.length[row]].tolist()
            decoder.step(logits(tokens)[None], np.array([row]))
    return decoder.take_finished()


def ordered(completions):
    return sorted(completions, key=lambda c: (int(c.problem_id), c.sample))


@pytest.fixture(scope="module")
def expected():
    completions = one_by_one(tangled, PROMPTS, 8)
    assert {c.finish_reason for c in completions} == {"eos", "stop", "length"}
    return completions


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 40))]
)
def test_any_limits_are_kept_and_change_no_sample(seed, expected):
    choose = random.Random(seed).choice
    limits = BatchLimits(
        rows=choose([1, 3, 10, 99]),
        enough_rows=choose([1, 4, 99]),
        tokens=choose([1, 5, 20, 999]),
        slots=choose([1, 45, 80, 9999]),
        step_cost=choose([0, 16, 999]),
        draft_rows=choose([2, 999]),
        asynchronous=choose([True, False]),
        table_rows=choose([None, 2, 6, 20]),
    )
    toy = Toy()
    assert ordered(run(toy, PROMPTS, 8, limits, share_rows=choose([True, False]))) == expected
    assert max(step.rows for step in toy.steps) <= limits.rows
    assert max(step.tokens for step in toy.steps) <= limits.tokens
    assert max(step.top for step in toy.steps) < (limits.table_rows or 999)
    assert toy.largest_cache <= max(limits.slots, max(map(len, PROMPTS)) + 16)


def test_each_distinct_token_is_computed_once():
    toy = Toy()
    run(toy, PROMPTS[1:2], 8)
    ours = one_by_one(tangled, PROMPTS[1:2], 8)
    # An end token is drawn from the logits of the last token; after any other end, none are needed.
    fed = [c.token_ids if c.finish_reason == "eos" else c.token_ids[:-1] for c in ours]
    tree = {ids[: at + 1] for ids in fed for at in range(len(ids))}
    assert toy.tokens == len(PROMPTS[1]) + len(tree) < len(PROMPTS[1]) + sum(map(len, fed))


@pytest.mark.parametrize("enough_rows", [1, 16])
def test_prompts_compute_their_common_start_once(enough_rows):
    toy, prompts = Toy(), ["abcdefg" * 10 + end for end in ("ab", "bc", "cd")]
    run(toy, prompts, limits=replace(ROOMY, enough_rows=enough_rows), max_new_tokens=1)
    assert toy.tokens == 70 + 3 * 2


def converse(toy, limits, samples=1):
    """Six steps of each prompt, as jobs that share a prefix cache. Returns the last texts."""
    texts, prefixes = PROMPTS, PrefixCache()
    for step in range(6):
        texts = [text + LETTERS[step] * 3 for text in texts]
        replies = ordered(run(toy, texts, samples, limits, prefixes, stop_strings=()))
        assert replies == one_by_one(tangled, texts, samples, stop_strings=())
        texts = [text + reply.text for text, reply in zip(texts, replies[::samples], strict=True)]
    while prefixes:
        prefixes.evict()
    assert prefixes.pool.used == 0
    return texts


@pytest.mark.parametrize("limits", [ROOMY, replace(ROOMY, slots=160, slots_for_conversations=999)])
def test_a_conversation_computes_each_token_once(limits):
    toy = Toy()
    texts = converse(toy, limits)
    assert sum(map(len, texts)) - 20 < toy.tokens <= sum(map(len, texts))


@pytest.mark.parametrize("seed", range(8))
def test_a_prefix_cache_gives_way_and_changes_no_sample(seed):
    choose = random.Random(seed).choice
    limits = BatchLimits(
        *(choose([2, 99]), choose([1, 99]), choose([7, 999]), choose([160, 300]), choose([0, 99])),
        fixed=choose([True, False]),
        table_rows=choose([None, 1, 6]),
    )
    toy = Toy()
    converse(toy, limits, samples=3)
    assert toy.largest_cache <= limits.slots


def test_memory_that_only_the_prefix_cache_lacks_costs_no_warning(caplog):
    toy = Toy(most_slots=260)
    assert sum(map(len, converse(toy, replace(ROOMY, rows=1, enough_rows=1)))) > toy.most_slots
    assert "out of memory" not in caplog.text


def test_a_prompt_joins_as_soon_as_a_row_leaves():
    toy, prompts = Toy(cycling), ["c", "a", "ba", "ca"]
    limits = replace(ROOMY, rows=2)
    made = run(toy, prompts, limits=limits, temperature=0, stop_strings=["bc"], max_new_tokens=9)
    assert [c.completion_tokens for c in ordered(made)] == [3, 2, 2, 2]
    assert [step.rows for step in toy.steps] == [2, 2, 2, 2, 1]


@pytest.mark.slow
def test_a_burst_of_forks_waits_its_turn():
    toy, settings = Toy(flat), {"max_new_tokens": 5, "eos_token_id": ()}
    made = run(toy, ["abc"], 300, replace(ROOMY, rows=6, slots=20), **settings)
    assert ordered(made) == one_by_one(flat, ["abc"], 300, **settings)
    assert len({c.text for c in made}) > 280
    assert (max(step.rows for step in toy.steps), toy.largest_cache) == (6, 20)


def test_the_kv_cache_does_not_grow_with_the_number_of_problems():
    def cache_for(problems):
        toy, choices = Toy(), random.Random(0).choices
        prompts = ["".join(choices(LETTERS, k=20)) for _ in range(problems)]
        assert len(run(toy, prompts, 2)) == 2 * problems
        return toy.largest_cache

    assert cache_for(300) < 1.25 * cache_for(30) < 1000


def test_accepted_drafts_save_steps():
    plain, speculating = Toy(cycling), Toy(cycling)
    settings = {"temperature": 0, "max_new_tokens": 90}
    made = run(speculating, ["abcabc"], limits=replace(ROOMY, step_cost=16), **settings)
    assert made == run(plain, ["abcabc"], **settings)
    assert (len(plain.steps), speculating.tokens) == (90, plain.tokens)
    assert len(speculating.steps) < 15


def test_speculation_dies_down_where_it_does_not_pay():
    toy, settings = Toy(flat), {"max_new_tokens": 60, "eos_token_id": (), "stop_strings": ()}
    run(toy, ["abc"], 16, replace(ROOMY, step_cost=16), **settings)
    assert toy.tokens < 16 * 60 * 1.1


def test_speculation_indexes_a_bounded_number_of_ngrams():
    memory = {}
    index_ngrams(memory, range(20_000), 0)
    assert len(memory) < 70_000
    assert memory[19_997, 19_998] == 19_999


@pytest.mark.parametrize("room", [{"most_tokens": 9}, {"most_tokens": 1}, {"most_slots": 70}])
def test_running_out_of_memory_loses_nothing(room, expected, caplog):
    assert ordered(run(Toy(**room), PROMPTS, 8, replace(ROOMY, step_cost=16))) == expected
    assert caplog.text.count("out of memory") == 1


def test_long_prompts_that_run_out_of_memory_leave_the_batch_wide():
    toy = Toy(flat, most_tokens=300)
    run(toy, ["abcd" * 100], 30, max_new_tokens=4, eos_token_id=())
    assert max(step.rows for step in toy.steps) > 10


def test_a_row_that_never_fits_is_a_fault_after_the_others_are_given():
    job = make_job(["ab", "abcd" * 20], **SETTINGS)
    decoder = Decoder(job, TOKENIZER, Arrays())
    completions = decoded(job, decoder, Toy(most_slots=50), ROOMY)
    assert next(completions).problem_id == "0"
    with pytest.raises(MachineError, match="not enough memory even for one sample"):
        next(completions)


def test_another_error_is_not_taken_for_a_lack_of_memory():
    def broken(_):
        raise RuntimeError("shapes differ")

    with pytest.raises(RuntimeError, match="shapes differ"):
        run(Toy(broken), ["a"])


@pytest.mark.parametrize("prompt", ["abcd" * 20, "abcd" * 10], ids=["prompt", "output"])
def test_a_row_that_outgrows_a_fixed_cache_is_foretold_and_holds_up_no_other(prompt, caplog):
    job, toy = make_job([prompt, "ab", "ba"], max_new_tokens=16), Toy()
    limits = replace(ROOMY, enough_rows=1, slots=50, fixed=True, asynchronous=True)
    completions = decoded(job, Decoder(job, TOKENIZER, Arrays()), toy, limits)
    assert [next(completions).problem_id for _ in range(2)] == ["1", "2"]
    assert caplog.text.count(f"grow to {len(prompt) + 16} tokens, but the KV cache holds 50") == 1
    with pytest.raises(
        MachineError, match="room for 50 tokens in the KV cache, and samples of t 0"
    ):
        next(completions)
    assert toy.largest_cache <= 50


def test_a_long_row_drafts_only_what_pays_for_its_keys():
    def tokens(**limits):
        toy = Toy()
        run(toy, ["abcdefg" * 9], limits=replace(ROOMY, step_cost=99, **limits), eos_token_id=())
        return toy.tokens

    assert tokens(keys_per_token=0.001) == tokens(rows=1, draft_rows=0) < tokens()


def test_a_fixed_cache_that_is_too_small_for_all_loses_nothing(expected):
    toy, limits = Toy(most_tokens=9), replace(ROOMY, slots=40, fixed=True, step_cost=16)
    assert ordered(run(toy, PROMPTS, 8, limits)) == expected
    assert toy.largest_cache == 40


@pytest.mark.parametrize(("invariant", "said"), [(True, "changes no"), (False, "can change a")])
def test_the_warning_says_whether_a_smaller_batch_can_change_a_text(invariant, said, caplog):
    job = make_job(PROMPTS, **SETTINGS)
    decoder = Decoder(job, TOKENIZER, Arrays())
    list(decoded(job, decoder, Toy(most_tokens=9), ROOMY, invariant=invariant))
    assert said in caplog.text


@pytest.mark.parametrize(("presence", "frequency"), [(1.5, 0), (0, 0.5), (-1, 0.25)])
def test_penalties_count_generated_tokens_through_forks_and_drafts(presence, frequency):
    def penalized(prompt):
        """The formula of OpenAI's API reference."""

        def logits(tokens):
            counts = np.bincount(tokens[len(prompt) :], minlength=8)
            return (tangled(tokens) - counts * frequency - (counts > 0) * presence).astype("f4")

        return logits

    limits = replace(ROOMY, step_cost=999, table_rows=9)
    settings = {"presence_penalty": presence, "frequency_penalty": frequency}
    for prompt in PROMPTS[:2]:
        made = ordered(run(Toy(), [prompt], 10, limits, **settings))
        assert made == one_by_one(penalized(prompt), [prompt], 10)
        assert made != one_by_one(tangled, [prompt], 10)


@pytest.mark.parametrize("share_rows", [True, False])
@pytest.mark.parametrize("most_rows", [1, 5, 99])
def test_lockstep_batches_give_the_same_samples(most_rows, share_rows, expected):
    def step(tokens, cache, position):
        assert {len(row) for row in cache} == {position}
        assert len(tokens) <= most_rows
        cache = [(*row, token) for row, token in zip(cache, tokens, strict=True)]
        return np.array([tangled(row) for row in cache]), cache

    network = SimpleNamespace(
        prefill=tuple, join=list, select=lambda cache, rows: [cache[at] for at in rows], step=step
    )
    job = make_job(PROMPTS, 8, share_rows=share_rows, **SETTINGS)
    decoder = Decoder(job, TOKENIZER, Arrays())
    made = lockstep.decode(network, decoder, job, deque(job.requests), most_rows)
    assert ordered(chain.from_iterable(made)) == expected


def test_lockstep_ends_an_abandoned_row_that_is_still_fed_its_prompt():
    widths, left = [], Future()

    def step(tokens, cache, position):
        widths.append(len(tokens))
        if position == 1:
            left.set_result(None)
        return np.array([tangled((token,)) for token in tokens]), cache

    network = SimpleNamespace(prefill=tuple, join=list, select=lambda cache, _: cache, step=step)
    job = make_job([LETTERS[1], LETTERS[1] * 30], max_new_tokens=4)
    waiting = deque([job.requests[0], replace(job.requests[1], abandoned=left)])
    made = lockstep.decode(network, Decoder(job, TOKENIZER, Arrays()), job, waiting, 2)
    assert [c.completion_tokens for c in chain.from_iterable(made)] == [0, 4]
    assert widths == [2, 2, 1, 1]
