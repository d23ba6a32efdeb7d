"""Compiles a short program in the examiner, where no fork shares the compiler's pages."""

import marshal
from types import CodeType

_LONGEST = 8192
"""Longer code could keep the compiler busy, or overflow its stack, so the candidate compiles it."""


def precompiled(source: str, file: str) -> bytes | None:
    """The marshalled code, or None if the candidate has to compile it. Nothing of it runs here."""
    if len(source) > _LONGEST:
        return None
    try:
        code = compile(source, file, "exec", dont_inherit=True)
        return None if "{" in source and has_constant_set(code) else marshal.dumps(code)
    except Exception:
        return None


def has_constant_set(code: CodeType) -> bool:
    """Whether `code` holds a set, whose order marshal may change."""
    return any(
        type(value) is frozenset or (type(value) is CodeType and has_constant_set(value))
        for value in code.co_consts
    )
