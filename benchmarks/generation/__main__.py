"""Measures generation on the CPU, and prints Markdown tables. Run it on an idle machine."""

import argparse
import operator
import subprocess
import sys
from dataclasses import replace
from functools import cache

from benchmarks.generation.trials import (
    CONVERSATION,
    GREEDY,
    HOT,
    MANY,
    ONE_SAMPLE,
    ROOT,
    SAMPLING,
    best_of,
    trial,
)

FLOAT32 = "--flash-attn off --cache-type-k f32 --cache-type-v f32"
LLAMACPP = [
    {"slots": 40, "flags": f"{FLOAT32} --kv-unified"},
    {"slots": 160, "flags": FLOAT32},
]
LM_EVAL = [{"batch_size": size} for size in (1, 4, 16, 32)]
OTHER_BATCHES = {"batch_size": 24, "share_rows": False}
TRANSFORMERS_ALONE = {"automodel_kwargs": {"attn_implementation": "sdpa"}}


def speed(sized):
    """Overt beside each peer at its best set-up."""
    subprocess.run(["bash", ROOT / ".ci/install-llamacpp"], check=True, stdout=sys.stderr)

    @cache
    def ours(workload):
        return trial("overt", sized(workload), seeds=3)

    def row(title, workload, peer, batches=1):
        mine, theirs = ours(workload), peer.typical * batches
        spread = f"{mine.typical:.1f} s ({min(mine.seconds):.1f} to {max(mine.seconds):.1f})"
        note = _spelt(peer.setup) if batches == 1 else f"one batch of 20, times {batches}"
        name = ", ".join(filter(None, [peer.name, note]))
        return title, name, f"{theirs:.0f} s", spread, f"{theirs / mine.typical:.1f}x"

    yield "Workload", "Peer", "Its time", "Overt's time", "Ratio"
    sampled = trial("generate", sized(SAMPLING))
    yield row("Sampling", SAMPLING, sampled)
    yield row("Many samples", MANY, sampled, batches=MANY.samples // SAMPLING.samples)
    harness = best_of("lm_eval", sized(GREEDY), LM_EVAL)
    same = sum(map(operator.eq, harness.texts, ours(GREEDY).texts))
    yield row(f"Greedy, {same} of {len(harness.texts)} texts the same", GREEDY, harness)
    yield row("Sampling", SAMPLING, best_of("llamacpp", sized(SAMPLING), LLAMACPP))
    yield row("Temperature 0.8", HOT, trial("generate", sized(HOT)))


def single(sized):
    """One sample at a time."""
    yield "Workload", "`generate`", "Overt", "Ratio", "Texts that are the same"
    for title, workload in [
        ("One sample, greedy", ONE_SAMPLE),
        ("One sample, temperature 0.8", replace(ONE_SAMPLE, temperature=0.8, top_p=0.95)),
    ]:
        theirs, ours = (trial(f"{who}_in_turn", sized(workload)) for who in ("generate", "overt"))
        same = f"{sum(map(operator.eq, theirs.texts, ours.texts))} of {len(ours.texts)}"
        yield title, *_times(theirs, ours), "" if workload.temperature else same


def conversations(sized):
    """Conversations of 12 steps, beside `generate` with its cache kept."""
    yield (
        *("At once", "Tokens of each", "New prompt tokens", "Computed"),
        *("`generate`", "Overt", "Ratio", "Replies that are the same"),
    )
    alone = trial("generate_in_turn", sized(CONVERSATION))
    for count in (1, 8):
        workload = sized(replace(CONVERSATION, conversations=count))
        # The peer may take them in turn, so a batch is given up as soon as that would be over.
        theirs = replace(alone, seconds=[count * alone.typical])
        if count > 1:
            theirs = trial("generate_in_batch", workload, patience=theirs.typical) or theirs
        ours = trial("overt_in_turn", workload)
        same = f"{sum(map(operator.eq, theirs.texts, ours.texts))} of {len(ours.texts)}"
        tokens = ours.counts["held"] // count, ours.counts["new"], ours.counts["computed"]
        yield count, *tokens, *_times(theirs, ours), same if count == 1 else ""


def others(sized):
    """The sampling workload on three other sets of problems, with room for their longer prompts."""
    yield "First problem", "`generate`", "Overt", "Ratio"
    for first in (48, 88, 136):
        workload = sized(replace(SAMPLING, first=first, max_length=384))
        yield first, *_times(trial("generate", workload), trial("overt", workload))


def _times(theirs, ours):
    return (
        f"{theirs.typical:.1f} s",
        f"{ours.typical:.1f} s",
        f"{theirs.typical / ours.typical:.1f}x",
    )


def answers(sized):
    """How often rounding changes a sample when the same numbers are computed in another way."""
    yield "Workload", "Default beside", "Samples that differ"
    for title, workload, setup in [
        ("Sampling", SAMPLING, OTHER_BATCHES),
        ("Temperature 0.8", HOT, OTHER_BATCHES),
        ("Many samples", MANY, {"batch_size": 24}),
        ("Temperature 0.8, 2 problems", replace(HOT, problems=2), TRANSFORMERS_ALONE),
    ]:
        one, other = (trial("overt", sized(workload), each).texts for each in (None, setup))
        yield title, _spelt(setup), f"{sum(map(operator.ne, one, other))} of {len(one)}"


def memory(sized):
    """The peak of the whole process, at ten times the samples and ten times the problems."""
    yield "Problems", "Samples of each", "Peak resident memory"
    for workload in map(sized, [SAMPLING, MANY, replace(SAMPLING, problems=80)]):
        peak = trial("overt", workload).peak_bytes
        yield workload.problems, workload.samples, f"{peak / 1e9:.2f} GB"


def _spelt(setup):
    return ", ".join(
        f"`{value}`" if k == "flags" else f"`{k}={value}`" for k, value in setup.items()
    )


def _tiny(workload):
    limit = {"max_new_tokens": 4} if workload.max_new_tokens else {"max_length": 128, "first": 0}
    return replace(workload, problems=1, samples=min(workload.samples, 2), **limit)


def main():
    parts = {
        part.__name__: part for part in (speed, single, conversations, others, answers, memory)
    }
    parser = argparse.ArgumentParser("python -m benchmarks.generation", description=__doc__)
    explained = " ".join(f"{name}: {part.__doc__}" for name, part in parts.items())
    parser.add_argument("part", nargs="?", default="speed", choices=parts, help=explained)
    parser.add_argument("--tiny", action="store_true", help="Only check that everything runs")
    options = parser.parse_args()
    for at, cells in enumerate(parts[options.part](_tiny if options.tiny else lambda w: w)):
        print("|", " | ".join(map(str, cells)), "|", flush=True)
        if not at:
            print("|---" * len(cells) + "|")


main()
