"""Checks the setting `prices`, and works out what a reply costs at them."""

import math
from collections.abc import Mapping

from overt.records import Completion
from overt.settings.layers import show
from overt.settings.resolution import Resolution

_NEEDED = ("input", "output")
_OF_THE_CACHE = ("cached_input", "cache_write")
"""Without one of these, its tokens cost as much as any other input."""


def check_prices(settings: Resolution) -> None:
    prices, keys = settings["prices"], (*_NEEDED, *_OF_THE_CACHE)
    faults = [f"has the unknown key {show(key)}" for key in prices if key not in keys]
    faults += [f"lacks {key}" for key in _NEEDED if prices and key not in prices]
    faults += [
        f"gives {key} as {show(price)}, which is no price"
        for key, price in prices.items()
        if not 0 <= price < math.inf
    ]
    if faults:
        settings.refuse(
            f"prices {', and '.join(faults)}",
            ["prices"],
            "give dollars for a million tokens, 0 or more, for input and output, "
            "and optionally for cached_input and cache_write",
        )


def cost_at(
    prices: Mapping[str, float], reply: Completion, cache_writes: int | None
) -> float | None:
    """The dollars that `reply` costs, or None without prices or without its counts of tokens."""
    if not prices or reply.prompt_tokens is None or reply.completion_tokens is None:
        return None
    tokens = {"cached_input": reply.cached_tokens or 0, "cache_write": cache_writes or 0}
    tokens["input"] = max(0, reply.prompt_tokens - sum(tokens.values()))
    tokens["output"] = reply.completion_tokens
    return sum(count * prices.get(key, prices["input"]) for key, count in tokens.items()) / 1e6
