"""Tries the CUDA runner on each card with a small random model, for `overt doctor`."""

import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from overt.backends.torch.cuda.device import INTERPRETED
from overt.backends.torch.cuda.path import CudaPath, ModelTraits
from overt.errors import MachineError


class CardFinding(NamedTuple):
    name: str
    ok: bool
    detail: str
    fix: str = ""


def survey_cards() -> Iterator[CardFinding]:
    """Each card, and then whether the fast kernels run on it."""
    if INTERPRETED:
        yield _try_kernels("cpu", "float16")
    elif not torch.cuda.is_available():
        fix = "install a build of torch for CUDA that suits the driver"
        yield CardFinding("card", False, f"torch {torch.__version__} finds no card", fix)
    for index in range(0 if INTERPRETED else torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(index)
        detail = f"{card.name}, {card.total_memory / 2**30:.0f} GiB, sm_{card.major}{card.minor}"
        yield CardFinding(f"cuda:{index}", True, detail)
        yield _try_kernels(f"cuda:{index}", "bfloat16")


def _try_kernels(device: str, precision: str) -> CardFinding:
    name = f"kernels:{torch.device(device).index or 0}"
    traits = ModelTraits(experts=False, quantised=False, borrowed=True, context=None)
    path = CudaPath(device, precision, traits)
    if not path.obstacle:
        try:
            path.start(_small_model().to(device, getattr(torch, precision)), threading.RLock())
        except (RuntimeError, MachineError) as error:
            return CardFinding(name, False, str(error).splitlines()[0], "free the card")
        path.stop()
    if path.obstacle:
        fix = "they need Ampere or newer, torch 2.10 with its Triton, a C compiler and Python.h"
        return CardFinding(name, False, f"off because of {path.obstacle}", fix)
    if path.plain:
        return CardFinding(name, False, "they run, but slowly: without graphs and fused layers")
    if path.checked and not path.checked.value:
        return CardFinding(name, False, f"they run, but {path.checked.note}")
    return CardFinding(name, True, f"fast and batch-invariant in {precision} ({path.kernels})")


def _small_model() -> Any:
    width = 32 if INTERPRETED else 512
    sizes = dict.fromkeys(("vocab_size", "hidden_size", "intermediate_size"), width)
    heads = {"num_attention_heads": 4, "num_key_value_heads": 1}
    config = AutoConfig.for_model("llama", num_hidden_layers=1, **sizes, **heads)
    build: Any = AutoModelForCausalLM.from_config
    return build(config).eval()
