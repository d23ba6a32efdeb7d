"""Compare Python sources by what they do, in a form that is the same in every Python version."""

import ast


def syntax_tree(source):
    """The AST as nested lists, without comments, docstrings and layout."""
    return _plain(ast.parse(source))


def _plain(node):
    if isinstance(node, list):
        return [_plain(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return ascii(node)
    # Newer versions add fields that are empty in older code, such as `type_params`.
    fields = {name: value for name, value in ast.iter_fields(node) if value not in (None, [])}
    if isinstance(node, ast.JoinedStr):
        # Python 3.12.0 puts empty strings into f-strings.
        fields["values"] = [part for part in node.values if getattr(part, "value", None) != ""]
    return [type(node).__name__, *([name, _plain(fields[name])] for name in sorted(fields))]


def _is_docstring(node):
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_constant and isinstance(node.value.value, str)
