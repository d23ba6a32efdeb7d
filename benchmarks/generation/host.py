"""Measures the host's CPU time for each token, at 1,024 rows, with a runner that computes nothing.

It is `overt run` on HumanEval with SmolLM2's tokenizer, from encoding the first prompt to storing
the last sample. The tokens follow HumanEval's solutions, with a stop string after every 300.
The GPU sampler's operations are all called, but on one row, since on a GPU the host only launches
them.
"""

import tempfile
import time
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import torch
from transformers import AutoTokenizer

import overt
from overt.backends.engine import sampling
from overt.backends.engine.decoder import Decoder
from overt.backends.engine.loop import decode
from overt.backends.engine.runner import BatchLimits
from overt.backends.sessions import local_session
from overt.backends.torch.arrays import TorchArrays
from overt.backends.torch.backend import TorchBackend
from overt.tasks.registry import load_tasks

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LIMITS = BatchLimits(
    1024, 1024, 4096, 1 << 20, 128, draft_rows=32, fixed=True, asynchronous=True, table_rows=2048
)
WORKLOADS = {
    "Greedy, `--share_rows false`": {"do_sample": False, "share_rows": False},
    "Temperature 0.8, top_p 0.95": {"do_sample": True, "temperature": 0.8, "top_p": 0.95},
    "Temperature 0.8, no filter": {"do_sample": True, "temperature": 0.8, "top_p": 1.0},
}
TOKENS_BETWEEN_STOPS = 300
DEPARTING = 0.15
"""The share of draws that leave the script, which makes samples fork."""
UNSETTLED = 0.03
"""The share of draws that need a second look, with more candidates."""
ONE_ROW = torch.linspace(0, -99, 64)[None]


@dataclass
class Logits:
    """Stands for logits on a device. It holds each row's place in the script."""

    places: np.ndarray
    script: np.ndarray

    @property
    def shape(self):
        return len(self), 49152

    def __len__(self):
        return len(self.places)

    def __getitem__(self, rows):
        return Logits(self.places[rows], self.script)

    def tokens(self, ahead):
        return self.script[(self.places[:, None] + ahead) % len(self.script)]


class IdleRunner:
    """Packs a step for one upload, as a runner on a device must, and computes nothing."""

    def __init__(self, script):
        self.script, self.rows = script, []

    def run(self, step):
        parts = *step[:6], step.forks.ravel(), step.shared.ravel()
        self.upload = np.concatenate(parts, dtype=np.int32, casting="unsafe")
        self.rows.append(len(step.rows))
        places = step.positions + 977 * step.rows.repeat(step.counts)
        return Logits(places[step.logits], self.script)


class AsOnAGpu(TorchArrays):
    def samples_on_device(self, scores):
        return True

    def to_device(self, values, scores):
        return values

    def best(self, scores):
        super().best(ONE_ROW)
        return scores.tokens(0)[:, 0]


def sample_top(sampler, scores, count, draws, real=sampling.Sampler._sample_top):
    real(sampler, ONE_ROW, 32, draws[:1])
    tokens = scores.tokens(np.where(draws < DEPARTING, draws * 1e6, 0).astype(np.int64))
    return np.where((draws > 1 - UNSETTLED) & (count < 1024), sampling._UNSETTLED, tokens)


def make_script():
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    [task] = load_tasks(["humaneval"], [])
    code = "".join(problem.data["canonical_solution"] for problem in task.problems())
    ids, stop = tokenizer.encode(code, verbose=False), tokenizer.encode("\ndef")
    starts = range(0, len(ids), TOKENS_BETWEEN_STOPS)
    return np.concatenate([ids[at : at + TOKENS_BETWEEN_STOPS] + stop for at in starts])


def measure(script, settings):
    runner, tokens, seconds = IdleRunner(script), [], []

    def session(backend, job):
        def compute(waiting):
            decoder = Decoder(job, backend._tokenizer, AsOnAGpu())
            for ended in decode(job, waiting, decoder, runner, LIMITS):
                tokens.extend(completion.completion_tokens for completion in ended)
                yield ended
            seconds.append(time.process_time() - began)

        began = time.process_time()
        return local_session(compute)

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.multiple(TorchBackend, load=lambda _: None, session=session),
        patch.object(sampling.Sampler, "_sample_top", sample_top),
    ):
        overt.evaluate(
            MODEL,
            "humaneval",
            output=folder,
            n_samples=20,
            max_new_tokens=512,
            generation_only=True,
            **settings,
        )
    return sum(tokens), np.median(runner.rows), sum(seconds) / sum(tokens) * 1e6


def main():
    torch.set_num_threads(1)
    script = make_script()
    print("| Workload | Tokens | Median rows | Host time a token |\n|---|---|---|---|")
    for title, settings in WORKLOADS.items():
        tokens, rows, microseconds = measure(script, settings)
        print(f"| {title} | {tokens:,} | {rows:,.0f} | {microseconds:.1f} µs |", flush=True)


if __name__ == "__main__":
    main()
