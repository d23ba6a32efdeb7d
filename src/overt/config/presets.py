"""The built-in generation configs. Each means the same for every model."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "greedy": {"do_sample": False},
    # The defaults of bigcode-evaluation-harness.
    "bigcode": {
        "do_sample": True,
        "temperature": 0.2,
        "top_k": 0,
        "top_p": 0.95,
        "max_length": 512,
    },
}

NONE = "none"
"""The word for an empty config, where `None` cannot be written."""
