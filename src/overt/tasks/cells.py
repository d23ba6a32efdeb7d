"""Reads the cells of a user's row, which may hold a list or a mapping as text."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from overt.tasks.extraction.python_source import parse_expression


def cell(row: Mapping[str, Any], column: str, default: Any = None) -> Any:
    """Look up `column`. Dots lead into a mapping, as in `metadata.level`."""
    if column in row:
        return row[column]
    outer, dot, inner = column.partition(".")
    nested = decoded(row.get(outer)) if dot else None
    return cell(nested, inner, default) if isinstance(nested, Mapping) else default


def decoded(value: Any) -> Any:
    """Read text that spells a list or a mapping, in JSON or as pandas writes it. Keep all else."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    if isinstance(node := parse_expression(value.strip()), ast.List | ast.Dict):
        with suppress(ValueError, TypeError):
            return ast.literal_eval(node)
    return value


def plain(value: Any) -> Any:
    """Turn an array into a list, and the NaN by which pandas marks an empty cell into None."""
    if isinstance(value, str):
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    return None if isinstance(value, float) and value != value else value


def is_empty(value: Any) -> bool:
    """Whether a cell holds nothing. Arrow fills a missing mapping with empty fields."""
    if isinstance(value, Mapping):
        return all(map(is_empty, value.values()))
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, list | tuple) and not value)
