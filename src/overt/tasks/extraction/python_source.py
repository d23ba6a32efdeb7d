"""Python source as a list of top-level statements, with the names that each binds and reads."""

import ast
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

_FILENAME = "<candidate>"
# Do not show the user syntax warnings, such as invalid escapes, about generated code.
warnings.filterwarnings("ignore", module=_FILENAME)

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_LOOKS_LIKE_CODE = re.compile(r"(?:async +def|def|class|import|from)\s|@\w|[\w, ]+(?::.+)?=")
_MAX_PIECES = 100


@dataclass(frozen=True, eq=False)
class Statement:
    """One top-level statement, with its text as it was written."""

    node: ast.stmt
    text: str

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, _IMPORTS)

    @property
    def is_function(self) -> bool:
        return isinstance(self.node, _FUNCTIONS)

    @property
    def is_definition(self) -> bool:
        return isinstance(self.node, _DEFINITIONS)

    @property
    def is_stub(self) -> bool:
        """A function whose body is only a docstring, `pass` or `...`."""
        return isinstance(self.node, _FUNCTIONS) and all(
            isinstance(line, ast.Pass)
            or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
            for line in self.node.body
        )

    @cached_property
    def binds(self) -> frozenset[str]:
        """The global names that running the statement sets."""
        names: set[str] = set()
        for node in _in_own_scope(self.node):
            if isinstance(node, _DEFINITIONS):
                names.add(node.name)
            elif isinstance(node, ast.alias):
                names.add(node.asname or node.name.partition(".")[0])
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                names.add(node.id)
        return frozenset(names)

    @cached_property
    def reads(self) -> frozenset[str]:
        """The global names that the statement, or a function in it, may use."""
        nodes = list(ast.walk(self.node))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        used = {name.id for name in names if isinstance(name.ctx, ast.Load)}
        if not self.is_definition:
            return frozenset(used)
        local = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        local |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        return frozenset((used - local) | declared)

    def calls(self, name: str) -> bool:
        """Whether running the statement calls the function `name` by that name."""
        calls = (node for node in _in_own_scope(self.node) if isinstance(node, ast.Call))
        return any(getattr(call.func, "id", None) == name for call in calls)

    @property
    def gives_a_value(self) -> bool:
        """A class, or a function that returns or yields something."""
        results = (ast.Return, ast.Yield, ast.YieldFrom, ast.ClassDef)
        return any(isinstance(node, results) for node in ast.walk(self.node))

    @property
    def returns(self) -> bool:
        """Whether it has a `return` or `yield` outside any function, so is part of a body."""
        return any(isinstance(node, ast.Return | ast.Yield) for node in _in_own_scope(self.node))


def _in_own_scope(root: ast.AST) -> Iterable[ast.AST]:
    """Walk the tree under `root`, without entering functions, classes or comprehensions."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        yield node
        if not isinstance(node, (*_DEFINITIONS, ast.Lambda, ast.comprehension)):
            waiting.extend(ast.iter_child_nodes(node))


def parse(source: str) -> list[Statement] | None:
    """The statements of `source`, or None if it is not Python."""
    source = source.replace("\r\n", "\n").replace("\r", "\n")
    try:
        nodes = ast.parse(source, _FILENAME).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    lines = source.encode().split(b"\n")
    return [Statement(node, _text_of(node, lines)) for node in nodes]


def _text_of(node: ast.stmt, lines: list[bytes]) -> str:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    own = lines[first - 1 : node.end_lineno]
    own[-1] = own[-1][: node.end_col_offset]
    own[0] = own[0][node.col_offset :]
    return b"\n".join(own).decode()


def salvage(text: str) -> list[Statement]:
    """Recover the complete definitions, imports and assignments from text that does not parse."""
    lines = text.split("\n")
    starts = [at for at, line in enumerate(lines) if line[:1].strip() and line[0] != "#"]
    pieces = ["\n".join(lines[a:b]) for a, b in pairwise([*starts, len(lines)])]
    found: list[Statement] = []
    at = 0
    while at < len(pieces):
        statements, taken = _first_statement(pieces[at : at + _MAX_PIECES])
        found += statements
        at += taken
    return found


def _first_statement(pieces: list[str]) -> tuple[list[Statement], int]:
    """Parse the first statement of `pieces`, and return it with the number of pieces it took.

    A decorator, a bracket or a string can spread one statement over several pieces.
    """
    if _LOOKS_LIKE_CODE.match(pieces[0]):
        spreads = pieces[0].startswith("@") or _is_open(pieces[0])
        for count in range(1, len(pieces) + 1 if spreads else 2):
            if statements := parse("\n".join(pieces[:count])):
                return statements, count
    return [], 1


def _is_open(piece: str) -> bool:
    brackets = sum(map(piece.count, "([{")) > sum(map(piece.count, ")]}"))
    return brackets or bool(piece.count('"""') % 2 or piece.count("'''") % 2)


def parse_prompt(prompt: str) -> list[Statement]:
    """The statements of a prompt, whose last function may still lack a body."""
    return parse(prompt) or salvage(prompt)


def needed_by(names: Iterable[str], statements: list[Statement]) -> list[Statement]:
    """The statements that bind `names`, and all that those need in turn, in their own order."""
    wanted = set(names)
    while True:
        chosen = [statement for statement in statements if statement.binds & wanted]
        more = {name for statement in chosen for name in statement.reads} - wanted
        if not more:
            return chosen
        wanted |= more


def join(statements: Iterable[Statement]) -> str:
    """The statements as a module, with imports from `__future__` first, where they must be."""
    ordered = sorted(statements, key=lambda s: getattr(s.node, "module", "") != "__future__")
    parts = [f"\n{s.text}\n\n" if s.is_definition else f"{s.text}\n" for s in ordered]
    return "".join(parts).strip("\n") + "\n" if parts else ""
