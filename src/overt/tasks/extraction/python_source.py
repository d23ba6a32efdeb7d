"""Python source as a list of top-level statements, with the names that each binds and reads."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

from overt.tasks.extraction.other_source import PYTHON_OPAQUE

_FILENAME = "<candidate>"
# Do not show the user syntax warnings, such as invalid escapes, about generated code.
warnings.filterwarnings("ignore", module=_FILENAME)

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
_LOOKS_LIKE_CODE = re.compile(r"(?:async +def|def|class|import|from)\s|@\w|[\w, ]++(?::.+)?=")
_STARTS_A_PIECE = re.compile(r"^(?!(?:else|elif|except|finally)\b.*:)\S", re.M)
_MAX_PIECES = 100


@dataclass(frozen=True, eq=False)
class Statement:
    """One top-level statement, with its text as it was written."""

    node: ast.stmt
    text: str

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, IMPORTS)

    @property
    def is_function(self) -> bool:
        return isinstance(self.node, FUNCTIONS)

    @property
    def is_definition(self) -> bool:
        return isinstance(self.node, DEFINITIONS)

    @property
    def is_stub(self) -> bool:
        """A function whose body is only a docstring, `pass` or `...`."""
        return isinstance(self.node, FUNCTIONS) and all(
            isinstance(line, ast.Pass)
            or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
            for line in self.node.body
        )

    @property
    def has_gap(self) -> bool:
        """Whether a line of it is `...`, as in an excerpt that an explanation quotes."""
        return bool(re.search(r"^[ \t]++\.\.\.", self.text, re.M))

    @cached_property
    def binds(self) -> frozenset[str]:
        """The global names that running the statement sets."""
        names: set[str] = set()
        for node in _in_own_scope(self.node):
            if isinstance(node, DEFINITIONS):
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
            updated = (node.target for node in nodes if isinstance(node, ast.AugAssign))
            return frozenset(used | {name.id for name in updated if isinstance(name, ast.Name)})
        local = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        local |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        return frozenset((used - local) | declared)

    def calls(self, name: str) -> bool:
        """Whether running the statement calls the function `name` by that name."""
        calls = (node for node in _in_own_scope(self.node) if isinstance(node, ast.Call))
        return any(getattr(call.func, "id", None) == name for call in calls)

    @cached_property
    def changes(self) -> frozenset[str]:
        """The global names whose objects it may change, as `memo[0] = 0` and `xs.sort()` do."""
        return frozenset(_changed(_in_own_scope(self.node)))

    @cached_property
    def returns(self) -> bool:
        """Whether it has a `return` or `yield` outside any function, so is part of a body."""
        return any(isinstance(node, ast.Return | ast.Yield) for node in _in_own_scope(self.node))


def _changed(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The names whose objects `nodes` change. A line `f(x)` may change both `f` and `x`."""
    for node in nodes:
        targets: list[ast.expr] = []
        if isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
            targets = [node]
        elif isinstance(node, ast.AugAssign):
            targets = [node.target]
        elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            is_print = getattr(call.func, "id", "") == "print"
            targets = [] if is_print else [call.func, *call.args[:1]]
        for target in targets:
            while isinstance(target, ast.Subscript | ast.Attribute):
                target = target.value
            if isinstance(target, ast.Name):
                yield target.id


def _in_own_scope(root: ast.AST) -> Iterable[ast.AST]:
    """Walk the tree under `root`, without entering functions, classes or comprehensions."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        yield node
        if not isinstance(node, (*DEFINITIONS, ast.Lambda, ast.comprehension)):
            waiting.extend(ast.iter_child_nodes(node))


def parse(source: str) -> list[Statement] | None:
    """The statements of `source`, or None if it is not Python."""
    source = source.replace("\r\n", "\n").replace("\r", "\n")
    tree = syntax_tree(source)
    if isinstance(tree, SyntaxError):
        return None
    encoded = source.encode()
    starts = [0, *accumulate(len(line) + 1 for line in encoded.split(b"\n"))]
    return [Statement(node, _text_of(node, encoded, starts)) for node in tree.body]


def parse_expression(text: str) -> ast.expr | None:
    """Return the expression that `text` is, or None if it is anything else."""
    nodes = [statement.node for statement in parse(text) or ()]
    return nodes[0].value if len(nodes) == 1 and isinstance(nodes[0], ast.Expr) else None


def syntax_tree(source: str) -> ast.Module | SyntaxError:
    """The tree of `source`, or the error that says why it has none."""
    try:
        return ast.parse(source, _FILENAME)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error))


def _text_of(node: ast.stmt, source: bytes, line_starts: list[int]) -> str:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    end = line_starts[(node.end_lineno or first) - 1] + (node.end_col_offset or 0)
    return source[line_starts[first - 1] + node.col_offset : end].decode()


def blanked(source: str) -> str:
    """`source` with spaces for its comments and strings, but for each string's first character.

    A string that is never closed stays as it is.
    """

    def blank(token: re.Match[str]) -> str:
        if token.end() > len(source):
            return token[0]
        return ("" if token[0][0] == "#" else '"').ljust(len(token[0]))

    return re.sub(PYTHON_OPAQUE, blank, source + "\n", flags=re.S)[:-1]


def salvage(text: str) -> list[Statement]:
    """Recover the definitions, imports and assignments from text that does not parse as a whole."""
    bare = blanked(text)
    cuts = [*(start.start() for start in _STARTS_A_PIECE.finditer(bare)), len(text)]
    pieces = [bare[start:end] for start, end in pairwise(cuts)]
    ends = _statement_ends(pieces)
    recovered: list[Statement] = []
    at = 0
    while at < len(pieces):
        statements = None
        if _LOOKS_LIKE_CODE.match(pieces[at]) and ends[at] - at <= _MAX_PIECES:
            statements = parse(text[cuts[at] : cuts[ends[at]]])
        recovered += statements or ()
        at = ends[at] if statements else at + 1
    return recovered


def _statement_ends(pieces: list[str]) -> list[int]:
    """For each piece, the number of the piece after the statement that it starts.

    A bracket or a decorator can spread one statement over several pieces.
    """
    ends = list(range(1, len(pieces) + 1))
    waiting: list[tuple[int, int]] = []
    depth = 0
    for at, piece in enumerate(pieces):
        waiting.append((at, depth))
        depth += sum(map(piece.count, "([{")) - sum(map(piece.count, ")]}"))
        while waiting and waiting[-1][1] >= depth:
            ends[waiting.pop()[0]] = at + 1
    for at in reversed(range(len(pieces))):
        if pieces[at].startswith("@") and ends[at] < len(pieces):
            ends[at] = ends[ends[at]]
    return ends


def parse_prompt(prompt: str) -> list[Statement]:
    """The statements of a prompt, whose last function may still lack a body."""
    return parse(prompt) or salvage(prompt)


def needed_by(names: Iterable[str], statements: list[Statement]) -> list[Statement]:
    """The statements that bind `names`, and all that those need in turn, in their own order."""
    binders: dict[str, list[Statement]] = defaultdict(list)
    for statement in statements:
        for name in statement.binds:
            binders[name].append(statement)
    chosen = reachable(names, binders)
    return [statement for statement in statements if statement in chosen]


def reachable(names: Iterable[str], providers: Mapping[str, Sequence[Statement]]) -> set[Statement]:
    """The statements that provide `names`, and those that provide what they use in turn."""
    seen = set(names)
    waiting = list(seen)
    chosen: set[Statement] = set()
    while waiting:
        for statement in providers.get(waiting.pop(), ()):
            if statement not in chosen:
                chosen.add(statement)
                waiting += statement.reads - seen
                seen |= statement.reads
    return chosen


def join(statements: Iterable[Statement]) -> str:
    """The statements as a module, with imports from `__future__` first, where they must be."""
    ordered = sorted(statements, key=lambda s: getattr(s.node, "module", "") != "__future__")
    parts = [f"\n{s.text}\n\n" if s.is_definition else f"{s.text}\n" for s in ordered]
    return "".join(parts).strip("\n") + "\n" if parts else ""
