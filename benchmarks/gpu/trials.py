"""Times `overt run` and transformers' `generate`, and computes the limit of a run."""

import gc
import sys
import time
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from unittest.mock import patch

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from overt import Model, Run
from overt.backends.torch.backend import TorchBackend
from overt.backends.torch.continuous.kernels import without_cudnn
from overt.backends.torch.cuda import executor
from overt.cli.main import main

FLOPS = 790e12
"""What an H100 or H200 reaches in large bfloat16 products."""
_INTERRUPTED = 130


@dataclass
class Trial:
    loading: float = 0.0
    """Seconds to read the weights, compile, tune, capture and check."""
    seconds: float = 0.0
    """From then until the command ends."""
    tokens: int = 0
    texts: dict = field(default_factory=dict)
    checked: str = ""
    """The kernels that ran, and what the load-time check found."""
    steps: list = field(default_factory=list)
    """For each step: tokens computed, rows of logits, and keys that its rows hold."""

    @property
    def speed(self):
        return self.tokens / self.seconds


@contextmanager
def watched(*, slots=None, invariant=True, interrupt_at=None):
    """A trial that records the loading and the steps of the one model that runs inside.

    Args:
        slots: The most tokens that the KV cache may hold.
        invariant: If false, the products are cuBLAS's, which is free to split its sums.
        interrupt_at: The step at which to act as Ctrl-C does.
    """
    trial, loaded_at = Trial(), []
    load, run, speedups = TorchBackend.load, executor.Executor.run, executor.Speedups

    def timed_load(backend):
        began = time.perf_counter()
        load(backend)
        if not loaded_at:
            loaded_at.append(time.perf_counter())
            trial.loading = loaded_at[0] - began

    def counted_run(self, step, *args):
        if loaded_at:
            if len(trial.steps) == interrupt_at:
                raise KeyboardInterrupt
            keys = step.positions[step.counts.cumsum() - 1].sum() + len(step.counts)
            trial.steps.append((len(step.tokens), len(step.logits), keys))
        return run(self, step, *args)

    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))
        stack.enter_context(patch.object(TorchBackend, "load", timed_load))
        stack.enter_context(patch.object(executor.Executor, "run", counted_run))
        stack.enter_context(patch.object(executor, "MOST_SLOTS", slots or executor.MOST_SLOTS))
        if not invariant:
            variant = lambda _, *rest, **named: speedups(False, *rest, **named)  # noqa: E731
            stack.enter_context(patch.object(executor, "Speedups", variant))
        yield trial
    if not trial.steps:
        raise RuntimeError("the CUDA runner did not run; the warning above says why")
    trial.seconds = time.perf_counter() - loaded_at[0]


def overt_run(model, output, flags, **options):
    """Run the command in this process. `options` are those of `watched`."""
    command = ["run", "--model", model, "--tasks", "humaneval", "--generation_only", *flags]
    with watched(**options) as trial:
        code = main([*map(str, command), "--output", str(output)])
        if code == _INTERRUPTED and len(trial.steps) != options.get("interrupt_at"):
            raise KeyboardInterrupt
        if code not in (0, _INTERRUPTED):
            raise RuntimeError(f"overt run ended with {code}")
    stored = Run(output)
    trial.checked = _checked(stored.record.settings_of("humaneval"))
    for completion in stored.completions():
        trial.texts[completion.problem_id, completion.sample] = completion.text
        trial.tokens += completion.completion_tokens
    return trial


def conversations(folder, observations, **settings):
    """Hold a conversation for each row of `observations`, with one call for each step of all.

    Returns the trial, and how many tokens the conversations hold in the end.
    """
    texts = [""] * len(observations)
    with watched() as trial, Model.from_pretrained(folder, precision="auto") as model:
        for step in zip(*observations, strict=True):
            texts = [f"{text}\n{seen}" for text, seen in zip(texts, step, strict=True)]
            replies = model.generate(texts, **settings)
            texts = [text + reply.text for text, reply in zip(texts, replies, strict=True)]
            trial.tokens += sum(reply.completion_tokens for reply in replies)
        trial.checked = _checked(model.explain())
    return trial, sum(reply.prompt_tokens + reply.completion_tokens for reply in replies)


def _checked(facts):
    return f"{facts['kernels'].value}; batch_invariant: {facts['batch_invariant'].value}"


def limit(model, trial, *, cache_reads=False):
    """The least seconds for `trial`: each step takes its arithmetic's or its reads' time."""
    config = AutoConfig.from_pretrained(model)
    width, layers = config.hidden_size, config.num_hidden_layers
    keys_and_values = 2 * config.num_key_value_heads * width // config.num_attention_heads
    body = layers * width * (2 * width + keys_and_values + 3 * config.intermediate_size)
    head = width * config.vocab_size
    h200 = torch.cuda.is_available() and "H200" in torch.cuda.get_device_name()
    tokens, logits, keys = np.array(trial.steps, float).T
    read = 2 * (body + head + cache_reads * keys * layers * keys_and_values)
    arithmetic = 2 * (body * tokens + head * logits) / FLOPS
    return np.maximum(arithmetic, read / (4.3e12 if h200 else 3.0e12)).sum()


def generate(folder, batches, device, dtype, **settings):
    """Time `generate` on each batch of prompts. Stop tokens end a row at no cost to it."""
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, device_map=device)
    stops = [at for piece, at in tokenizer.get_vocab().items() if piece.startswith("Ċdef")]
    settings |= {"eos_token_id": stops, "pad_token_id": tokenizer.pad_token_id}

    def count(prompts, **more):
        inputs = tokenizer(prompts, return_tensors="pt", padding=True).to(device)
        rows = model.generate(**inputs, **settings | more)[:, inputs["input_ids"].shape[1] :]
        return int((rows != tokenizer.pad_token_id).sum())

    with without_cudnn(torch.device(device)):  # cuDNN would plan anew for each length.
        count(batches[0], max_new_tokens=2)
        began = time.perf_counter()
        tokens = sum(map(count, batches))
    trial = Trial(seconds=time.perf_counter() - began, tokens=tokens)
    model = None
    gc.collect()
    torch.cuda.empty_cache()
    return trial
