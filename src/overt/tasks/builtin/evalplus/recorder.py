"""Records what an EvalPlus reference returns. This source runs in the sandbox, as its tests."""

import json
import pickle
import re
from collections.abc import Callable
from typing import Any

# The sandbox gives these to all tests. Only mypy sees that they are defined.
# ruff: noqa: F821
call_each: Callable[..., None]
record: Callable[[Any], None]

_SLOWER = 4
"""How many times the reference's time an answer may take, where that is above the limit."""


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


TYPES: dict[str, Callable[[Any], Any]] = {
    "same": lambda value: value,
    "float": float,
    "complex": complex,
    "list": list,
    "tuple": tuple,
    "tuple if list": lambda value: tuple(value) if isinstance(value, list) else value,
    "tuples": _tuples,
    "set": lambda value: set(value) if isinstance(value, list) and value else {},
}


def restore(value: Any, shape: str) -> Any:
    outer, _, inner = shape.partition("/")
    if outer == "dict":
        return {key: restore(item, inner) for key, item in value.items()}
    return TYPES[outer]([restore(item, inner) for item in value] if inner else value)


def restore_arguments(values: list[Any], shapes: str) -> tuple[Any, ...]:
    by_argument = shapes.split(", ")
    return tuple(
        restore(value, by_argument[min(n, len(by_argument) - 1)]) for n, value in enumerate(values)
    )


def main(reference: Any, parts: str, shapes: str) -> None:
    """For the base and the plus part: the inputs, each result, and the time that each may take."""
    for part in json.loads(parts):
        _record_part(reference, [pickle.dumps(restore_arguments(row, shapes)) for row in part])


def _record_part(reference: Any, inputs: list[bytes]) -> None:
    results: list[bytes] = []
    seconds: list[float] = []

    def keep(position: int, returned: Any) -> None:
        results.append(returned.pickled or pickle.dumps(_storable(returned.value())))
        seconds.append(_SLOWER * returned.cpu_seconds)

    call_each(reference, inputs, [0] * len(inputs), keep)
    first_floats = next((n for n, result in enumerate(results) if _floats(result)), len(results))
    for value in ((inputs, seconds, first_floats), *results):
        record(value)


def _storable(result: Any) -> Any:
    return True if isinstance(result, re.Match) else result


def _floats(pickled: bytes) -> bool:
    """Whether a result is a float, or a list or tuple of floats."""
    if pickle.BINFLOAT not in pickled[:32]:  # This saves building the large results.
        return False
    result = pickle.loads(pickled)
    items = result if isinstance(result, list | tuple) and result else [result]
    return all(isinstance(item, float) for item in items)
