"""The fact `batch_invariant`: whether a sample's text is the same in any batch."""

from collections.abc import Mapping

from overt.settings.layers import LEGACY, Entry
from overt.settings.loading import SERVERS

BATCH_INVARIANT = "batch_invariant"

BATCHING_SETTINGS = ("batch_size", "share_rows", "max_requests", "devices", "scheduler")
"""The settings that decide which samples are computed together."""

GPU_FACTS = ("gpu", "kernels")
"""The reported facts that name the card and the kernel set. Another of either rounds otherwise."""


def not_invariant(reason: str) -> Entry:
    return Entry(False, note=f"batching can change a text: {reason}")


ON_A_SERVER = not_invariant("a server rounds differently with each batch")
ON_THE_GENERAL_PATH = not_invariant("padding changes how the general path rounds")
IN_A_BEAM_SEARCH = Entry(True, note="a beam search runs one prompt at a time")


def by_precision(precision: str) -> Entry:
    """The fact for a framework's own kernels, whose order of summation follows the batch."""
    if precision == "float32":
        return Entry(True, note="apart from float32 rounding, which can flip a near tie")
    return not_invariant(f"{precision} is rounded differently with each batch")


def invariance_of(settings: Mapping[str, Entry]) -> Entry:
    """The fact that a model's run stored, or else what follows from its other settings."""
    if BATCH_INVARIANT in settings:
        return settings[BATCH_INVARIANT]
    values = {name: entry.value for name, entry in settings.items()}
    by_path = {"beams": IN_A_BEAM_SEARCH, "general": ON_THE_GENERAL_PATH}
    loader_keys = (values.get("automodel_kwargs") or {}).keys()
    if values.get("backend") in SERVERS:
        fact = ON_A_SERVER
    elif values.get("decoding_path") in by_path:
        fact = by_path[values["decoding_path"]]
    elif loader_keys & {"load_in_8bit", "load_in_4bit", "quantization_config"}:
        fact = not_invariant("the weights are quantised")
    else:
        fact = by_precision(values.get("precision") or "float32")
    return Entry(fact.value, origin=LEGACY, note=fact.note)
