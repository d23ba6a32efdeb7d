"""YAML without second meanings: no repeated key, no alias, and bounded nesting."""

from typing import Any

import yaml

from overt.errors import InputError
from overt.files.limits import MAX_DEPTH

# The loader in C is there wherever PyYAML came as a wheel.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def parse_yaml(text: str, label: str) -> Any:
    """The value of `text`; a file of only comments is an empty mapping."""
    try:
        _check_events(text)
        _check_keys(yaml.compose(text, _LOADER))
        value = yaml.load(text, _LOADER)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{label}, line {line}: {error.problem}", "correct the YAML") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{label} is not valid YAML: {error}", "correct it") from None
    return {} if value is None else value


def _check_events(text: str) -> None:
    """Runs before anything is built, as aliases and deep nesting make a small file costly."""
    depth = 0
    for event in yaml.parse(text, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise _fault(f"nested more deeply than the limit of {MAX_DEPTH} levels", event)
        if isinstance(event, yaml.AliasEvent):
            raise _fault(f"the alias *{event.anchor} is not allowed; write its value out", event)


def _check_keys(node: yaml.Node | None) -> None:
    seen = set()
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if str(key.value) in seen:
            raise _fault(f"the key {key.value} is repeated", key)
        seen.add(str(key.value))
        _check_keys(value)


def _fault(problem: str, place: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)
