"""Readies a borrowed model for generating and puts it back, and tells its weights apart."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import PreTrainedConfig

from overt.backends.torch.loading.loader import hf_generation_config

_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_CHUNK = 1 << 20
_ADAPTER_SWITCHES = ("_active_adapter", "_disable_adapters", "scaling")
"""Attributes of PEFT's layers that change the output while the weights stay the same."""


@contextmanager
def generating(model: Any) -> Iterator[None]:
    """Put `model` in evaluation mode, with no generation settings and no mixed precision.

    Afterwards every module and config has its attributes and buffers back, also those that a
    forward pass replaces, such as rescaled rotary frequencies. No tensor is copied.
    """
    modules = list(model.modules())
    held = (value for module in modules for value in vars(module).values())
    configs = {id(c): c for value in held for c in _configs_in(value)}.values()
    tables = [*map(vars, [*modules, *configs]), *(module._buffers for module in modules)]
    saved = [(table, dict(table)) for table in tables]
    try:
        for module in modules:
            attributes: dict[str, Any] = module.__dict__
            # `eval()` would do more: some adapters merge their weights in it.
            attributes["training"] = False
            if "generation_config" in attributes:
                attributes["generation_config"] = hf_generation_config()
            if "_original_forward" in attributes:  # accelerate has wrapped it in an autocast.
                attributes["forward"] = attributes["_original_forward"]
        yield
    finally:
        for table, before in saved:
            for added in table.keys() - before.keys():
                del table[added]
            table.update(before)


def _configs_in(value: object) -> Iterator[PreTrainedConfig]:
    if isinstance(value, PreTrainedConfig):
        yield value
        for nested in vars(value).values():
            yield from _configs_in(nested)


def fingerprint(model: Any, tokenizer: Any) -> str:
    """Hash every weight, the state of any adapters, the config and the vocabulary."""
    # A trainer switches `use_cache`, which changes no output.
    config = {k: v for k, v in model.config.to_dict().items() if k != "use_cache"}
    switches = [[vars(m).get(name) for name in _ADAPTER_SWITCHES] for m in model.modules()]
    described = json.dumps([config, switches, sorted(tokenizer.get_vocab().items())], default=str)
    digest = hashlib.sha256(described.encode())
    for name, weight in model.state_dict().items():
        if isinstance(weight, torch.Tensor):
            digest.update(f"{name} {weight.dtype} {weight.shape} {_checksums(weight)}".encode())
    return digest.hexdigest()[:32]


def _checksums(weight: torch.Tensor) -> list[int]:
    """Weighted sums of the bits of `weight`, computed where it is, as moving it would be slow."""
    words = weight.detach().reshape(-1).view(_WORDS[weight.element_size()])
    # Each place has its own odd factor, so changing or moving any one value changes the sum.
    places = torch.arange(min(len(words), _CHUNK), device=words.device)
    factors = places * places * 0x9E3779B97F4A7C2 + 1
    sums = [(chunk * factors[: len(chunk)]).sum() for chunk in torch.split(words, _CHUNK)]
    return torch.stack(sums).tolist()
