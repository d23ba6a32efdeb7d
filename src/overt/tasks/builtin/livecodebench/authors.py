"""Gives an answer the surroundings that it has in the authors' grader, with their faults."""

import ast

from overt.tasks.builtin.livecodebench.answers import (
    CALL,
    as_function,
    is_main_guard,
    with_preamble,
)
from overt.tasks.data import embedded_source
from overt.tasks.extraction.python_source import IMPORTS, syntax_tree

_FUNCTION = "_program"


def authors_function(code: str, function: str) -> str:
    """A module that defines `CALL`, which returns the function's result."""
    return _surroundings() + as_function(code, function, keep_future=False)


def authors_script(code: str) -> str:
    """A module that defines `CALL`, which returns what the script prints for an input.

    Only a main guard at the very end is run. All but the imports become the body of a function,
    so `global` cannot reach the script's names.
    """
    tree = syntax_tree(code)
    if isinstance(tree, SyntaxError):
        return code
    body = list(tree.body)
    if body and isinstance(last := body[-1], ast.If) and is_main_guard(last):
        body[-1:] = last.body
    [function] = ast.parse(f"def {_FUNCTION}(): pass").body
    assert isinstance(function, ast.FunctionDef)
    function.body = [node for node in body if not isinstance(node, IMPORTS)]
    imports = [node for node in body if isinstance(node, IMPORTS)]
    try:
        script = ast.unparse(ast.Module([*imports, function], []))
    except RecursionError:
        script = code
    script = with_preamble(script, keep_future=False)
    return f"{_surroundings()}{script}\n{CALL} = lambda text: _printed_by({_FUNCTION}, text)\n"


def _surroundings() -> str:
    """One line, which keeps the module's own imports out of the answer's names."""
    source = embedded_source("livecodebench/authors_io")
    return f"_printed_by = (lambda names: exec({source!r}, names) or names['printed_by'])({{}}); "
