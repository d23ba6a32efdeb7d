"""The dialect of Jinja that chat templates are written in, and the variables that one reads."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, meta, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment


class _GenerationBlock(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes no output."""

    tags = {"generation"}  # noqa: RUF012, as Jinja declares it so

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _to_json(value: Any, ensure_ascii: bool = False, indent: int | None = None, **more: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **more)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


# transformers' own environment reads the clock, and cannot be given another date.
_ENVIRONMENT = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationBlock, loopcontrols]
)
_ENVIRONMENT.filters["tojson"] = _to_json
_ENVIRONMENT.globals["raise_exception"] = _raise


@lru_cache(maxsize=8)
def compiled(source: str) -> Template:
    return _ENVIRONMENT.from_string(source)


@lru_cache(maxsize=8)
def variables_of(source: str) -> frozenset[str]:
    """The names that a template takes from outside: those it reads before it sets them.

    Jinja's own list also has each name that is set in only one branch of an `if`.
    """
    tree = _ENVIRONMENT.parse(source)
    first_use: dict[str, str] = {}
    # A macro runs after the statements that follow its definition.
    for part in sorted(tree.body, key=lambda node: isinstance(node, nodes.Macro)):
        for name, use in _uses(part):
            first_use.setdefault(name, use)
    undeclared = meta.find_undeclared_variables(tree)
    return frozenset(name for name in undeclared if first_use.get(name) == "load")


def _uses(node: nodes.Node) -> Iterator[tuple[str, str]]:
    """Each name with "load" or "store", in the order of evaluation."""
    if isinstance(node, nodes.Name):
        yield node.name, node.ctx
    elif isinstance(node, nodes.Macro):
        yield node.name, "store"
        own = {argument.name for argument in node.args}
        inside = (use for child in node.iter_child_nodes() for use in _uses(child))
        yield from ((name, use) for name, use in inside if name not in own)
    else:
        children = list(node.iter_child_nodes())
        for child in reversed(children) if isinstance(node, nodes.Assign) else children:
            yield from _uses(child)
