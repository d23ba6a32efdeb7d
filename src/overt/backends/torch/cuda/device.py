"""What the kernels need of the device: selecting it, torch's switches, and timing a launch.

Under Triton's interpreter the device is the CPU, and everything here has a CPU meaning too.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
"""Whether Triton runs kernels on the CPU. Sizes are then tiny, so that tests reach every branch."""

CAPTURE_LOCK = threading.RLock()
"""The switches belong to the process, and so does the right to capture a graph."""
_LARGER_THAN_L2 = 256 << 20


def selected(device: torch.device) -> AbstractContextManager[Any]:
    """Make `device` the current one. Triton launches there, wherever its arguments lie."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


@contextmanager
def working_on(device: torch.device) -> Iterator[None]:
    """Select `device`, with no gradients and no autocast, whatever the caller has set.

    Inference mode is off: a graph captured in it breaks later captures outside it.
    """
    no_autocast = torch.autocast(device.type, enabled=False)
    with selected(device), torch.inference_mode(False), torch.no_grad(), no_autocast:
        yield


@contextmanager
def exact_products() -> Iterator[None]:
    """Make cuBLAS sum in full float32. Undone on exit."""
    matmul = torch.backends.cuda.matmul
    with CAPTURE_LOCK, ExitStack() as undo:
        if matmul.fp32_precision == "tf32":
            undo.callback(_allow_tf32_again)
            matmul.fp32_precision = "ieee"
        undo.callback(setattr, matmul, "allow_fp16_accumulation", matmul.allow_fp16_accumulation)
        matmul.allow_fp16_accumulation = False
        for kind in ("fp16", "bf16"):
            name = f"allow_{kind}_reduced_precision_reduction"
            before = getattr(matmul, name), getattr(matmul, f"{name}_split_k")
            undo.callback(setattr, matmul, name, before)
            setattr(matmul, name, False)
        yield


def _allow_tf32_again() -> None:
    """The value may have been inherited from `torch.backends`, and must then stay so."""
    matmul = torch.backends.cuda.matmul
    matmul.fp32_precision = "none"
    if matmul.fp32_precision != "tf32":
        matmul.fp32_precision = "tf32"


def free_bytes(device: torch.device) -> int:
    """Memory that no process holds, not even in torch's cache of freed blocks."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 1 << 30


def seconds_for(launch: Callable[[], object], device: torch.device) -> float:
    """The device's best time for `launch`, with nothing of its data in the L2 cache."""
    if device.type != "cuda":
        began = time.perf_counter()
        launch()
        return time.perf_counter() - began
    event: Any = torch.cuda.Event
    filler = torch.empty(_LARGER_THAN_L2, dtype=torch.uint8, device=device)
    spans = [(event(enable_timing=True), event(enable_timing=True)) for _ in range(3)]
    filler.zero_()
    for start, end in spans:
        filler.zero_()  # This also keeps the card busy while Python prepares the launch.
        start.record()
        launch()
        end.record()
    spans[-1][1].synchronize()
    return float(min(start.elapsed_time(end) for start, end in spans)) / 1000
