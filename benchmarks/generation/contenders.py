"""Runs one contender on one workload, in a process of its own and perhaps another environment.

It reads a job as JSON on standard input, and prints the result as its last line. Each contender
is a context manager that loads the model and yields the function that is timed.
"""

import asyncio
import json
import operator
import resource
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from importlib.metadata import version
from itertools import repeat, takewhile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

COUNTS = Counter()
"""In Overt's conversations: the tokens `held`, and the prompt tokens `new` and `computed`."""


@contextmanager
def overt(job, **settings):
    from overt import Model

    names = ("temperature", "top_p", "max_length", "max_new_tokens")
    settings |= {name: value for name in names if (value := getattr(job, name))}
    with Model.from_pretrained(
        job.model, generation_config=None, device="cpu", stop_strings=job.stops, **settings
    ) as model:

        def run(seed):
            made = model.generate(job.prompts, n_samples=job.samples, seed=seed)
            return [completion.text for completion in made]

        yield run, f"Overt {version('overt')}"


@contextmanager
def generate(job):
    """As bigcode-evaluation-harness: a call for each problem, which ends when every row has."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(job.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(job.model, dtype=torch.float32)
    stops = [*job.stops, tokenizer.eos_token]

    def complete(prompt):
        ids = tokenizer(prompt, return_tensors="pt")["input_ids"]

        def texts(rows):
            return tokenizer.batch_decode(rows[:, ids.shape[1] :])

        def all_stopped(rows, *_, **__):
            return all(any(stop in text for stop in stops) for text in texts(rows))

        rows = model.generate(
            input_ids=ids,
            num_return_sequences=job.samples,
            do_sample=True,
            temperature=job.temperature,
            top_p=job.top_p,
            top_k=0,
            max_length=job.max_length,
            stopping_criteria=transformers.StoppingCriteriaList([all_stopped]),
        )
        return [text[: min((text + s).index(s) for s in stops)] for text in texts(rows)]

    def run(seed):
        torch.manual_seed(seed)
        return [text for prompt in job.prompts for text in complete(prompt)]

    yield run, f"`generate` of transformers {version('transformers')}"


def _exact_length(job):
    settings = dict.fromkeys(("min_new_tokens", "max_new_tokens"), job.max_new_tokens)
    sampling = {"do_sample": True, "temperature": job.temperature, "top_p": job.top_p, "top_k": 0}
    return settings | sampling if job.temperature else settings


def _steps(job):
    """For each step, each conversation's prompt. Each begins with another problem."""
    count, rows = len(job.prompts), range(max(job.conversations, 1))
    return [[job.prompts[(step + row) % count] for row in rows] for step in range(count)]


def _converse(job, reply_to):
    """The replies after each step's prompts. In a conversation, all before stays in the context."""
    texts, replies = repeat(""), []
    for prompts in _steps(job):
        asked = list(map(operator.add, texts, prompts))
        replies += (answers := reply_to(asked))
        if job.conversations:
            texts = [f"{text}{answer}\n\n" for text, answer in zip(asked, answers, strict=True)]
    return replies


@contextmanager
def overt_in_turn(job):
    """A call for each step, with replies of exactly `max_new_tokens`."""
    from overt import Model
    from overt.backends.engine.scheduler import Scheduler

    def counting(scheduler, plan=Scheduler.plan):
        planned = plan(scheduler)
        starts = scheduler._rows.start[planned.step.rows].repeat(planned.step.counts)
        COUNTS["computed"] += int((planned.step.positions < starts).sum())
        return planned

    def reply_to(texts):
        replies = model.generate(texts)
        held = sum(reply.prompt_tokens for reply in replies)
        COUNTS["new"] += held - COUNTS["held"]
        COUNTS["held"] = held + sum(reply.completion_tokens for reply in replies)
        return [reply.text for reply in replies]

    settings = {"generation_config": None, "device": "cpu", **_exact_length(job)}
    with (
        Model.from_pretrained(job.model, **settings) as model,
        patch.object(Scheduler, "plan", counting),
    ):
        yield lambda _: _converse(job, reply_to), f"Overt {version('overt')}"


@contextmanager
def generate_in_batch(job):
    """All conversations in one batch with one kept cache. A mask hides each step's padding."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(job.model, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(job.model, dtype=torch.float32)

    def run(_):
        cache, replies = transformers.DynamicCache(), []
        ids = mask = torch.zeros(job.conversations, 0, dtype=torch.int64)
        for prompts in _steps(job):
            texts = ["\n\n" * bool(replies) + prompt for prompt in prompts]
            new = tokenizer(texts, padding=True, return_tensors="pt")
            ids, mask = torch.cat([ids, new.input_ids], 1), torch.cat([mask, new.attention_mask], 1)
            ids = model.generate(
                ids, attention_mask=mask, past_key_values=cache, **_exact_length(job)
            )
            replies += tokenizer.batch_decode(ids[:, mask.shape[1] :], skip_special_tokens=True)
            mask = torch.nn.functional.pad(mask, (0, job.max_new_tokens), value=1)
        return replies

    yield run, f"`generate` of transformers {version('transformers')}"


@contextmanager
def generate_in_turn(job):
    """The same calls. Each keeps as much of the last one's cache as its prompt begins with."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(job.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(job.model, dtype=torch.float32)
    settings = _exact_length(job)
    cache, cached = transformers.DynamicCache(), []

    def reply_to(texts):
        [ids] = tokenizer(texts)["input_ids"]
        if stale := len(cached) - sum(takewhile(bool, map(operator.eq, cached, ids[:-1]))):
            cache.crop(-stale)
        [row] = model.generate(torch.tensor([ids]), past_key_values=cache, **settings).tolist()
        cached[:] = row[:-1]
        return [tokenizer.decode(row[len(ids) :], skip_special_tokens=True)]

    yield (
        lambda _: _converse(job, reply_to),
        f"`generate` of transformers {version('transformers')}",
    )


@contextmanager
def lm_eval(job, batch_size):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    model = HFLM(job.model, device="cpu", dtype="float32", batch_size=batch_size)
    options = {"until": job.stops, "max_gen_toks": job.max_new_tokens, "do_sample": False}
    requests = [Instance("generate_until", {}, (prompt, options), 0) for prompt in job.prompts]
    name = f"lm-evaluation-harness {version('lm_eval')}"
    yield lambda _: model.generate_until(requests, disable_tqdm=True), name


@contextmanager
def llamacpp(job, slots, flags):
    """Each problem is one request for all its samples, so the server computes a prompt once."""
    import httpx2
    import psutil
    from transformers import AutoTokenizer

    from tests.support.gguf import write_gguf
    from tests.support.processes import llama_server

    prompts = AutoTokenizer.from_pretrained(job.model)(job.prompts)["input_ids"]
    sampling = {"temperature": job.temperature, "top_p": job.top_p, "stop": job.stops}
    sampling |= {"samplers": ["temperature", "top_p"], "n_cmpl": job.samples}

    async def complete(client, ids, seed):
        body = {"prompt": ids, "n_predict": job.max_length - len(ids), "seed": seed, **sampling}
        answers = (await client.post("/completion", json=body)).raise_for_status().json()
        return [answer["content"] for answer in answers]

    async def run(url, seed):
        async with httpx2.AsyncClient(base_url=url, timeout=None, trust_env=False) as client:
            made = await asyncio.gather(*(complete(client, ids, seed) for ids in prompts))
        return [text for texts in made for text in texts]

    sizes = ["--parallel", slots, "--ctx-size", slots * job.max_length, "--cache-ram", 0]
    threads = ["--threads", psutil.cpu_count(logical=False)]
    with tempfile.TemporaryDirectory() as folder:
        file = write_gguf(job.model, Path(folder, "model.gguf"))
        with llama_server(file, folder, *sizes, *threads, *flags.split()) as url:
            build = httpx2.get(f"{url}/props", trust_env=False).json()["build_info"]
            yield lambda seed: asyncio.run(run(url, seed)), f"llama.cpp server {build}"


class _TooSlow(KeyboardInterrupt):
    """Libraries let an interrupt through, and clean up after it."""


def _give_up(*_):
    raise _TooSlow


def measure(job):
    """With `job.patience`, a run that takes more seconds than that gives None."""
    signal.signal(signal.SIGALRM, _give_up)
    contenders = (
        overt,
        overt_in_turn,
        generate,
        generate_in_turn,
        generate_in_batch,
        lm_eval,
        llamacpp,
    )
    contender = {each.__name__: each for each in contenders}
    seconds, texts = [], []
    try:
        for seed in range(job.seeds):  # Each loads anew, so that none finds a prompt in a cache.
            with contender[job.contender](job, **job.setup) as (run, name):
                signal.setitimer(signal.ITIMER_REAL, job.patience)
                start = time.perf_counter()
                texts += run(seed)
                seconds.append(time.perf_counter() - start)
                signal.setitimer(signal.ITIMER_REAL, 0)
    except _TooSlow:
        return None
    if len(texts) != len(job.prompts) * job.samples * job.seeds * max(job.conversations, 1):
        sys.exit(f"{name} gave {len(texts)} texts, which is not the whole workload")
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return {"name": name, "seconds": seconds, "texts": texts, "peak_bytes": peak, "counts": COUNTS}


if __name__ == "__main__":
    print("\n" + json.dumps(measure(SimpleNamespace(**json.load(sys.stdin)))))
