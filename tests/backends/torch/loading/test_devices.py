"""The code for accelerators, as far as the meta device can stand in for one."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoConfig, AutoModelForCausalLM

from overt.backends.engine.logits_processors import LogitsProcessors
from overt.backends.engine.rows import Owner, Positions, Rows
from overt.backends.engine.runner import ModelStep
from overt.backends.engine.tokenizer import Encoded
from overt.backends.torch import memory
from overt.backends.torch.arrays import TorchArrays
from overt.backends.torch.continuous.runner import SlotRunner
from overt.config.generation_config import GenerationConfig

GIB = 1 << 30


class Watch(TorchDispatchMode):
    """Counts copies to the device, and fails on an operation that mixes devices."""

    copies = 0

    def __torch_dispatch__(self, function, _, args=(), kwargs=None):
        kwargs = kwargs or {}
        devices = {a.device.type for a in [*args, *kwargs.values()] if getattr(a, "ndim", 0)}
        assert len(devices) < 2, f"{function} mixes {devices}"
        self.copies += devices == {"cpu"} and kwargs.get("device") == torch.device("meta")
        return function(*args, **kwargs)


@pytest.fixture(scope="module")
def model(llama_folder):
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(llama_folder))


def test_a_step_stays_on_the_device_and_copies_nothing_row_by_row(model):
    def copies(rows):
        table = np.array([[*range(40), 40 + n] for n in range(rows + 1)], np.int32)
        step = ModelStep.of(table, [0] + [40] * rows, [[5] * 40] + [[6]] * rows)
        with Watch() as watch:
            scores = SlotRunner(model, torch.no_grad()).run(step)
        assert (scores.device.type, len(scores)) == ("meta", rows + 40)
        return watch.copies

    assert 0 < copies(2) == copies(30)


def test_the_rules_stay_on_the_device_and_copy_nothing_row_by_row(monkeypatch):
    monkeypatch.setattr("torch.fx.experimental._config.meta_nonzero_assume_all_nonzero", True)
    config = GenerationConfig(
        eos_token_id=2,
        sequence_bias=[[[4], 1.0]],
        repetition_penalty=1.2,
        frequency_penalty=0.5,
        no_repeat_ngram_size=2,
        forced_eos_token_id=2,
        remove_invalid_values=True,
        exponential_decay_length_penalty=(1, 1.5),
    )
    prompt = Encoded("", (3, 4, 3), (3, 4, 3), 1, "length")
    owner = Owner(None, prompt, SimpleNamespace(due=1, forced=()), {})

    def copies(rows):
        state, scores = Rows(logprobs=False), torch.empty(rows, 9, device="meta")
        added = np.array([state.add(owner) for _ in range(rows)])
        positions = Positions(state, added, state.length[added])
        with Watch() as watch:
            LogitsProcessors(config, TorchArrays()).apply(scores, positions, copy=False)
        return watch.copies

    assert 0 < copies(2) == copies(30)


@pytest.mark.parametrize(
    ("devices", "free", "kv_bytes"),
    [
        (["cpu"], GIB // 4, GIB / 8),
        (["cuda:0"], 10 * GIB, 7 * GIB),
        (["cuda:0", "cuda:1"], GIB, 1.4 * GIB),
    ],
)
def test_the_kv_cache_follows_the_free_memory(model, devices, free, kv_bytes, monkeypatch):
    placed = [SimpleNamespace(device=torch.device(name)) for name in devices]
    monkeypatch.setattr(model, "parameters", lambda: placed)
    monkeypatch.setattr(type(model), "dtype", torch.float32)
    monkeypatch.setattr(memory, "_free_on", lambda _: free)
    keys_and_values = 2 * 2 * 2 * 8 * 4  # Layers, key heads, the size of a head, bytes.
    assert memory.limits_for(model, None).slots == kv_bytes // keys_and_values
    assert memory.limits_for(model, 3).rows == 3


@pytest.mark.parametrize(("limit", "room"), [(str(64 * GIB), 63 * GIB), ("max", 1 << 62)])
def test_a_containers_limit_counts(limit, room, tmp_path):
    (tmp_path / "memory.max").write_text(limit)
    (tmp_path / "memory.current").write_text(str(GIB))
    assert min(memory._container_room(tmp_path)) == room
