"""The rules by which benchmarks' authors find the code in a reply, kept with their faults."""

import ast
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, takewhile

from overt.tasks.extraction.longest_python import longest_python
from overt.tasks.extraction.python_source import DEFINITIONS, FUNCTIONS, syntax_tree

_ANSI_ESCAPE = re.compile(r"\x1b(?:[@-Z\\-_]|\[[0-?]*[ -/]*[@-~])")


def evalplus(text: str, entry_point: str | None) -> str:
    """EvalPlus's sanitizer: the imports, and the definitions that the entry point leads to."""
    code = longest_python(_ANSI_ESCAPE.sub("", text))
    return _needed(code, entry_point, must_return=True).strip() or code


def bigcodebench(text: str, entry_point: str | None) -> str:
    """As `evalplus`, but a function needs no `return`, and calls after the last block are cut."""
    code = _needed(longest_python(text.strip()), entry_point, must_return=False)
    lines = code.splitlines()
    last = list(takewhile(lambda line: not line.startswith(" "), reversed(lines)))
    for at in range(len(lines) - len(last), len(lines)):
        if entry_point and entry_point in lines[at]:
            code = "\n".join(lines[:at])
            break
    return code.strip() or longest_python(text)


def livecodebench(reply: str) -> str:
    """The lines between the last two that hold three backticks. Without two, nothing."""
    lines = reply.split("\n")
    fences = [at for at, line in enumerate(lines) if "```" in line]
    return "\n".join(lines[fences[-2] + 1 : fences[-1]]) if len(fences) > 1 else ""


def ds1000(text: str) -> str:
    """The text up to the first mark that ends code, without those that start it."""
    code = text.partition("</code>")[0].replace("```python", "").partition("```")[0]
    return code.partition("\nEND SOLUTION")[0].replace("<code>", "")


def _needed(code: str, entry_point: str | None, *, must_return: bool) -> str:
    """The imports, then the first definition of each name that `entry_point` leads to."""
    tree = syntax_tree(code)
    if isinstance(tree, SyntaxError):
        return ""
    imports: list[ast.stmt] = []
    defined: dict[str | None, ast.stmt] = {}
    for node in tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            imports += [node] if getattr(node, "module", "") != "__future__" else []
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            defined.setdefault(_assigned_name(node), node)
        elif isinstance(node, DEFINITIONS) and not node.decorator_list:
            needs_return = must_return and isinstance(node, FUNCTIONS)
            if not needs_return or any(isinstance(part, ast.Return) for part in ast.walk(node)):
                defined.setdefault(node.name, node)
    reached: set[str | None] = set() if entry_point else set(defined)
    waiting = [entry_point]
    while waiting:
        if (name := waiting.pop()) in defined and name not in reached:
            reached.add(name)
            waiting += _identifiers(defined[name])
    kept = [*imports, *(node for name, node in defined.items() if name in reached)]
    return "\n".join(_sources(code, kept))


def _assigned_name(node: ast.Assign | ast.AnnAssign) -> str | None:
    """The target if it is a bare name, else the value if it is one, as the authors' parser has."""
    targets: Sequence[ast.expr] = node.targets if isinstance(node, ast.Assign) else [node.target]
    sides = [targets[0], node.value if len(targets) == 1 else None]
    return next((side.id for side in sides if isinstance(side, ast.Name)), None)


def _identifiers(statement: ast.stmt) -> Iterator[str]:
    """Every identifier in `statement`, also those of attributes, parameters and keywords."""
    for node in ast.walk(statement):
        if not isinstance(node, ast.Constant):
            for _, field in ast.iter_fields(node):
                for value in field if isinstance(field, list) else [field]:
                    yield from value.split(".") if isinstance(value, str) else ()


def _sources(code: str, nodes: Sequence[ast.stmt]) -> Iterator[str]:
    """The text of each of `nodes`. A function or class keeps the comments at its end."""
    encoded = code.encode()
    lines = encoded.splitlines(keepends=True)
    starts = [0, *accumulate(map(len, lines))]
    for node in nodes:
        last = (node.end_lineno or node.lineno) - 1
        end = starts[last] + (node.end_col_offset or 0)
        if isinstance(node, DEFINITIONS):
            last = _last_line(node.body[0], last, lines)
            if b"#" in encoded[max(end, starts[last]) : starts[last + 1]]:
                end = starts[last] + len(lines[last].removesuffix(b"\n"))
        yield encoded[starts[node.lineno - 1] + node.col_offset : end].decode()


def _last_line(first: ast.stmt, last: int, lines: Sequence[bytes]) -> int:
    """Move `last` over the comments that are indented as far as a block's `first` statement."""
    indent = lines[first.lineno - 1][: first.col_offset]
    for at in range(last + 1, len(lines) if indent.isspace() else 0):
        if comment := lines[at].lstrip():
            if len(lines[at][: -len(comment)].expandtabs()) < len(indent.expandtabs()):
                break
            last = at
    return last
