"""An H100 that holds no values, so that the CUDA runner's own code runs at a card's sizes.

Its tensors lie on torch's meta device and say that they are on `cuda:0`. (FakeTensorMode cannot
index a CUDA tensor in a build of torch for the CPU.) A kernel is specialised by Triton, but neither
compiled nor run. The card counts its memory, and notes what a real one would refuse. Every value
that the host reads from it is 1, so every check of a result passes.

It changes torch and Triton for the whole process, and fills their caches.
"""

import weakref
from collections import Counter
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
import triton
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

DEVICE = torch.device("cuda", 0)
MEMORY = 80 << 30

_aten = torch.ops.aten
_COPIES = (_aten._to_copy.default, _aten.copy_.default)


class FakeCard:
    def __init__(self):
        self.faults = set()
        self.launches = Counter()
        """By kernel. A graph's launches count when it is captured."""
        self.compiled = set()
        self.captures = self.replays = 0
        self.used = self.reserved = 0
        """Bytes in tensors, and the most of them since torch's cache was emptied."""
        self.capturing = None
        self._storages = weakref.WeakSet()

    def note_result(self, tensor):
        storage = tensor.untyped_storage()
        if storage in self._storages:
            return
        if self.used + storage.nbytes() > MEMORY:
            raise torch.OutOfMemoryError("CUDA out of memory")
        self._storages.add(storage)
        self.used += storage.nbytes()
        self.reserved = max(self.reserved, self.used)
        weakref.finalize(storage, self._free, storage.nbytes())
        if self.capturing:
            self.capturing.own.add(storage)

    def note_argument(self, tensor):
        if self.capturing and tensor.untyped_storage() not in self.capturing.own:
            self.capturing.borrowed.append(weakref.ref(tensor.untyped_storage()))

    def launch(self, kernel, *args, grid, warmup, **options):
        name = kernel.__name__
        self.launches[name] += 1
        if min(grid) < 1 or max(grid[1:], default=0) > 65535:
            self.faults.add(f"{name} has the grid {grid}")
        with torch._C.DisableTorchFunction():
            for tensor in _tensors(args, options):
                if not tensor.is_meta:
                    self.faults.add(f"{name} is given a host tensor")
                self.note_argument(tensor)
            *_, specialise = kernel.device_caches[0]
            variant = name, repr(specialise(*args, **options)[1:])
        if self.capturing and variant not in self.compiled:
            self.faults.add(f"{name} is compiled in a capture")
        self.compiled.add(variant)

    @contextmanager
    def capture(self, graph, *_):
        self.capturing, self.captures = graph, self.captures + 1
        try:
            yield
        finally:
            self.capturing = None

    def empty_cache(self):
        self.reserved = self.used

    def _free(self, size):
        self.used -= size


class _Graph:
    def __init__(self, card):
        self._card = card
        self.own = weakref.WeakSet()
        """The storages that were made in the capture. The graph's pool keeps their memory."""
        self.borrowed = []

    def replay(self):
        self._card.replays += 1
        if any(storage() is None for storage in self.borrowed):
            self._card.faults.add("a graph uses a tensor that was freed")


class _MetaAsCuda(TorchFunctionMode):
    """Sends to the meta device what is meant for the card, and has it answer as the card."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        attribute = getattr(getattr(func, "__self__", None), "__name__", None)
        if attribute in ("device", "is_cuda", "is_meta") and args[0].is_meta:
            return DEVICE if attribute == "device" else attribute == "is_cuda"
        args, kwargs = map(_as_meta, args), {k: _as_meta(v) for k, v in (kwargs or {}).items()}
        if func is torch.tensor and kwargs.get("device") == "meta":  # On a card, it is a copy.
            return func(*args, **{**kwargs, "device": "cpu"}).to("meta")
        return func(*args, **kwargs)


class _Operations(TorchDispatchMode):
    """Checks each of torch's operations on the card."""

    def __init__(self, card):
        super().__init__()
        self._card = card

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self._run(func, args, kwargs or {})

    def _run(self, func, args, kwargs):
        card, inputs = self._card, _tensors(args, kwargs)
        on_card = any(tensor.is_meta for tensor in inputs)
        if on_card and torch.Tag.data_dependent_output in func.tags:
            if card.capturing:
                card.faults.add(f"{func} waits for the card in a capture")
            return True
        if on_card and func is _aten._to_copy.default and str(kwargs.get("device")) == "cpu":
            result = torch.ones(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
        else:
            result = func(*args, **kwargs)
        outputs = _tensors(result)
        for tensor in inputs:
            card.note_argument(tensor)
        for tensor in outputs:
            if tensor.is_meta:
                card.note_result(tensor)
        # Arithmetic takes a single number of the host as an argument, without a copy.
        operands = [t for t in inputs + outputs if t.ndim or torch.Tag.pointwise not in func.tags]
        if card.capturing and not all(tensor.is_meta for tensor in operands):
            card.faults.add(f"{func} uses the host in a capture")
        elif func not in _COPIES and len({t.is_meta for t in operands if t.ndim}) > 1:
            card.faults.add(f"{func} mixes the host and the card")
        return result


def _tensors(*nested):
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


def _as_meta(value):
    is_card = isinstance(value, str | torch.device) and str(value) in ("cuda", "cuda:0")
    return "meta" if is_card else value


@contextmanager
def fake_card():
    card, stream, generator = FakeCard(), Mock(), torch.Generator
    event = SimpleNamespace(record=int, synchronize=int, elapsed_time=lambda _: 1.0)
    cuda = {
        "CUDAGraph": lambda: _Graph(card),
        "Event": lambda **_: event,
        "Stream": lambda _: Mock(),
        "_lazy_init": int,
        "current_stream": lambda *_: stream,
        "device": nullcontext,
        "empty_cache": card.empty_cache,
        "get_device_capability": lambda *_: (9, 0),
        "graph": card.capture,
        "graph_pool_handle": object,
        "is_current_stream_capturing": lambda: card.capturing is not None,
        "mem_get_info": lambda _: (MEMORY - card.reserved, MEMORY),
        "stream": nullcontext,
    }
    driver = SimpleNamespace(get_current_target=lambda: GPUTarget("cuda", 90, 32))
    with pytest.MonkeyPatch.context() as patch, _MetaAsCuda(), _Operations(card):
        for name, fake in cuda.items():
            patch.setattr(torch.cuda, name, fake)
        patch.setattr(torch, "Generator", lambda _: generator())
        patch.setattr(triton.runtime.driver, "_active", driver)
        patch.setattr(JITFunction, "run", lambda *args, **options: card.launch(*args, **options))
        yield card
