"""Says when a server would run a model much faster than Overt's own engine does on a GPU."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from overt.checkpoints.architectures import has_experts, is_hybrid
from overt.checkpoints.model_files import ModelFiles
from overt.settings.loading import LoadSettings


def slowness_advice(
    config: Mapping[str, Any], cards: Sequence[int], *, quantised: bool, command: str
) -> str | None:
    """The warning for a model on `cards`, if Overt has no kernels for it."""
    traits = {
        "is a mixture of experts": has_experts(config),
        "has recurrent layers": is_hybrid(config),
        "is quantised": quantised,
        "is split over several cards": len(cards) > 1,
    }
    if not (cards and any(traits.values())):
        return None
    devices = f" --devices {','.join(map(str, cards))}" if len(cards) > 1 else ""
    return (
        f"this model {' and '.join(trait for trait, holds in traits.items() if holds)}, so Overt's "
        "own engine is slow on a GPU. Overt can start vLLM for it; add your other flags to\n"
        f"  {command}{devices}"
    )


def vllm_command(files: ModelFiles, settings: LoadSettings) -> str:
    """The command that runs the same model on vLLM."""
    words = ["overt", "run", "--model", files.name, "--backend", "vllm"]
    for name in ("revision", "subfolder", "precision", "peft_model"):
        if value := getattr(settings, name):
            words += [f"--{name}", value]
    return shlex.join(words + ["--trust_remote_code"] * settings.trust_remote_code)


def cards_of(device_map: object, count: int) -> list[int]:
    """The cards that transformers' `device_map` puts a model on, if there are `count`."""
    if device_map in ("auto", "balanced", "balanced_low_0"):
        return list(range(count))
    places = device_map.values() if isinstance(device_map, Mapping) else [device_map]
    names = (str(place) for place in places)
    numbers = ("0" if n in ("cuda", "sequential") else n.removeprefix("cuda:") for n in names)
    return sorted({int(number) for number in numbers if number.isdecimal()}) if count else []
