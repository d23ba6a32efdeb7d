"""Measures generation on a GPU through `overt run` on HumanEval, and prints a Markdown table.

python -m benchmarks.gpu                                        # on a card
TRITON_INTERPRET=1 python -m benchmarks.gpu --shape tiny        # a rehearsal on the CPU
"""

import argparse
import gzip
import json
import os
import random
import tempfile
import traceback
from functools import cached_property
from itertools import count
from pathlib import Path

import torch

from benchmarks.gpu import stand_in, trials
from benchmarks.gpu.parts import ROWS
from overt.backends.torch.cuda.device import INTERPRETED
from tests.support.interpreter import prepare_interpreter


class Benchmark:
    """Each public method measures one row of the table, and yields its lines."""

    def __init__(self, shape, work, runs):
        tiny = shape == "tiny"
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        # Triton's interpreter cannot multiply matrices of bfloat16.
        self.dtype = torch.bfloat16 if self.device == "cuda" else torch.float16
        self.problems, self.samples, self.new_tokens = (1, 2, 3) if tiny else (164, 20, 512)
        self.long_prompts, self.long_tokens = (2, 4) if tiny else (64, 8000)
        self.agent_steps, self.reply_tokens = (2, 2) if tiny else (30, 48)
        self.model, self._outputs = work / shape, (runs / str(number) for number in count())
        data = Path(os.environ["OVERT_DATA_DIR"]) / "humaneval/HumanEval.jsonl.gz"
        lines = gzip.decompress(data.read_bytes()).splitlines()
        prompts = [json.loads(line)["prompt"].strip() for line in lines]
        self.first = 23 if tiny else 0  # The interpreter is slow, and that prompt is short.
        self.prompts = prompts[self.first : self.first + self.problems]
        if not (self.model / "tokenizer.json").exists():
            stand_in.write(shape, prompts, self.model, self.device, self.dtype)
            torch.cuda.empty_cache()

    def sampling(self):
        ours = self._sampled
        yield self._line(f"{self.samples} samples at temperature 0.8", ours)
        # The bigcode harness asks for one problem's samples at a time.
        settings = {"do_sample": True, "temperature": 0.8, "top_p": 0.95, "top_k": 0}
        batches = [[prompt] for prompt in self.prompts[:4]]
        theirs = self._generate(batches, num_return_sequences=self.samples, **settings)
        yield _beside(f"`generate`, on {len(batches)} problems in turn", ours, theirs)

    def greedy(self):
        ours = self._run(["--do_sample", "false"])
        yield self._line("Greedy", ours)
        yield _beside("`generate`, in one batch", ours, self._generate([self.prompts]))

    def long(self):
        title = f"{self.long_prompts} prompts, {self.long_tokens} new tokens each"
        yield self._line(title, self._long(self.long_tokens), cache_reads=True)

    def tight(self):
        new_tokens = self.long_tokens // 8 + 1
        slots = max(self.long_prompts * new_tokens // 2, 1024)
        roomy, tight = self._long(new_tokens), self._long(new_tokens, slots=slots)
        title = f"{self.long_prompts} prompts, {new_tokens} new tokens each, a cache of {slots}"
        line = self._line(title, tight, cache_reads=True)
        yield *line[:-1], f"{line[-1]}; {_differing(roomy, tight)}"

    def agents(self):
        draw = random.Random(0).choices
        observations = [draw(self.prompts, k=self.agent_steps) for _ in range(self.long_prompts)]
        settings = {"temperature": 0.8, "top_p": 0.95, "max_new_tokens": self.reply_tokens}
        trial, held = trials.conversations(self.model, observations, **settings)
        title = f"{len(observations)} conversations of {self.agent_steps} steps"
        line = self._line(title, trial, cache_reads=True)
        computed = sum(tokens for tokens, *_ in trial.steps)
        yield *line[:-1], f"{line[-1]}; {computed:,} tokens computed for {held:,}"

    def invariance(self):
        flags, usual = self._drawing(self.samples), self._sampled
        batch = max(len(usual.texts) // 11, 2)
        others = {
            f"batch_size {batch}": self._run([*flags, "--batch_size", batch]),
            "No sharing": self._run([*flags, "--share_rows", "false"]),
        }
        output = next(self._outputs)
        first = self._run(flags, output=output, interrupt_at=len(usual.steps) // 3)
        others[f"Resumed after {len(first.texts)} samples"] = self._run(flags, output=output)
        for title, trial in others.items():
            yield title, f"{trial.loading:.1f}", "", "", "", _differing(usual, trial)

    def cost(self):
        free = self._run(self._drawing(self.samples), invariant=False)
        cost = f"invariance costs {free.speed / self._sampled.speed - 1:.1%}"
        yield *self._line("Sampling with cuBLAS's usual products", free)[:-1], cost

    @cached_property
    def _sampled(self):
        return self._run(self._drawing(self.samples))

    def _long(self, new_tokens, **options):
        flags = [*self._drawing(1), "--stop_strings", "never written"]
        return self._run(flags, problems=self.long_prompts, new_tokens=new_tokens, **options)

    def _drawing(self, samples):
        return ["--n_samples", samples, "--temperature", 0.8, "--top_p", 0.95]

    def _run(self, flags, *, problems=None, new_tokens=None, output=None, **options):
        flags = [*flags, "--limit", problems or self.problems, "--precision", "auto"]
        flags += ["--limit_start", self.first, "--max_new_tokens", new_tokens or self.new_tokens]
        return trials.overt_run(self.model, output or next(self._outputs), flags, **options)

    def _generate(self, batches, **settings):
        settings["max_new_tokens"] = self.new_tokens
        return trials.generate(self.model, batches, self.device, self.dtype, **settings)

    def _line(self, title, trial, *, cache_reads=False):
        ratio = trial.seconds / trials.limit(self.model, trial, cache_reads=cache_reads)
        result = f"{ratio:.2f} times the limit ({trial.checked})"
        return title, f"{trial.loading:.1f}", *_timed(trial), result


def _timed(trial):
    return f"{trial.seconds:.1f}", f"{trial.tokens:,}", f"{trial.speed:,.0f}"


def _beside(title, ours, theirs):
    return title, "", *_timed(theirs), f"Overt is {ours.speed / theirs.speed:.1f}x as fast"


def _differing(usual, other):
    count = sum(other.texts.get(sample) != text for sample, text in usual.texts.items())
    return f"{count} of {len(usual.texts):,} texts differ"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--shape", choices=stand_in.SHAPES, default="7b")
    default = Path(tempfile.gettempdir()) / "overt-stand-ins"
    parser.add_argument("--work", type=Path, default=default, help="Keeps the model between calls")
    args = parser.parse_args()
    if not os.environ.get("OVERT_DATA_DIR"):
        parser.error("set OVERT_DATA_DIR to a folder with humaneval/HumanEval.jsonl.gz")
    if not torch.cuda.is_available() and not (INTERPRETED and args.shape == "tiny"):
        parser.error("torch finds no card; rehearse with TRITON_INTERPRET=1 and --shape tiny")
    if INTERPRETED:
        prepare_interpreter()
    with tempfile.TemporaryDirectory() as runs:
        benchmark = Benchmark(args.shape, args.work, Path(runs))
        card = torch.cuda.get_device_name() if torch.cuda.is_available() else "Triton's interpreter"
        print(f"{card}, {benchmark.dtype}, {args.shape} shape, random weights\n")
        print(
            "| Workload | Loading and compiling, s | Generating, s | Tokens | Tokens/s | Result |"
        )
        print("|---" * 6 + "|")
        measured = [_print_row(benchmark, row) for row in args.rows]
    raise SystemExit(not all(measured))


def _print_row(benchmark, row):
    """Whether the row was measured. One that fails leaves the card to the others."""
    try:
        for line in getattr(benchmark, row)():
            print(f"| {' | '.join(line)} |", flush=True)
    except Exception as error:
        traceback.print_exc()
        print(f"| {row} | | | | | Failed with a {type(error).__name__} |", flush=True)
        return False
    return True


if __name__ == "__main__":
    main()
