"""Just enough of each language's syntax to take a source text apart at its top level.

Every pattern takes linear time on any text. So a comment that is never closed runs to the end,
an escaped quotation mark opens no string, and repeats are possessive where they could overlap.
"""

import re
from dataclasses import dataclass
from functools import cached_property

_DOUBLE = r'(?<!\\)"(?:\\.|[^"\\\n])*+"'
_SINGLE = r"(?<!\\)'(?:\\.|[^'\\\n])*+'"
_TRIPLE = r'"""(?:\\.?|[^"\\]++|"(?!""))*+(?:"""|\Z)'
_TEMPLATE = r"`[^`]*+`(?!``)"
_RAW = r'\bR"\(.*?(?:\)"|\Z)|\br#".*?(?:"#|\Z)|@"[^"]*+"'
_SLASHES = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
_GO = rf"{_SLASHES}|{_DOUBLE}|'(?:\\[^\n]{{1,9}}?|[^'\\\n])'|{_TEMPLATE}"
_C = rf"{_RAW}|{_TRIPLE}|{_GO}"
_HEREDOC = r"<<[<~-]?['\"]?(?P<word>[A-Z]{3,20})\b['\"]?;?\n.*?(?:\n[ \t]*+(?P=word)\b|\Z)"
_EMBEDDED_DOC = r"(?<![^\n])=(?:begin|pod|head1)\b.*?(?:\n=(?:end|cut)\b|\Z)"
_SCRIPT = rf"(?<![^\s;])#[^\n]*|{_HEREDOC}|{_EMBEDDED_DOC}|{_DOUBLE}|{_SINGLE}"
_JS = rf"{_SLASHES}|{_DOUBLE}|{_SINGLE}|{_TEMPLATE}|(?<=[(=,] )/[^/\n]++/|(?<=\()/[^/\n]++/"

PYTHON_OPAQUE = "|".join([r"#[^\n]*", _TRIPLE, _TRIPLE.replace('"', "'"), _DOUBLE, _SINGLE])
"""Python's comments and strings."""

_C_FUNCTION = r"(?>[^=;{}#]*?[\s*&>](?P<name>\w++)\s*+\()[^;{]*+(?:\{|\Z)"
_JS_FUNCTION = (
    r"(?:export\s++(?:default\s++)?)?(?:(?:async\s++)?function[\s*]++|(?:const|let|var)\s++"
    r"(?=[^=]*+=\s*+(?:async\b|function\b|(?:\([^;]*?|\w++\s*+)=>)))(?P<name>[\w$]+)"
)
_CLASS = r"(?>(?:\w++\s++)*?(?:class|object|namespace)\s++(?P<name>[\w.]++))[^{;]*+\{"

_CONTINUES = re.compile(r"\s|[{})\]]|(?:end|else|elsif|elif|then|do|done|fi|esac|in|and|where)\b")
_CODE_LINE = re.compile(r"^[^\S\n]*+(?P<code>\S.*\n?)", re.M)
_LEADS = re.compile(r"#\[|@\w+(?:\(.*\))?\s*$|template\s*<.*>\s*$")


@dataclass(frozen=True)
class Syntax:
    """One language's regexes. All but `opaque` are matched at the start of a top-level piece."""

    opaque: str
    """Comments and strings."""
    function: str
    """A function's definition, with its `name`."""
    imports: str = "(?!)"
    heading: str = "(?!)"
    """A line that a file has only once, such as `<?php`."""
    container: str = "(?!)"
    """The opening of the class or module that holds the functions, with its `name`."""
    statements: bool = True
    """Whether code may run at the top level."""
    braces: bool = True
    """Whether a function's body ends with a brace."""


SYNTAX = {
    "bash": Syntax(_SCRIPT, r"(?:function\s+)?(?P<name>[\w-]+)\s*(?:\(\s*\)|\{)"),
    "cpp": Syntax(_C, _C_FUNCTION, r"#\s*include|using\s+namespace", statements=False),
    "csharp": Syntax(_C, _C_FUNCTION, r"using\s", container=_CLASS, statements=False),
    "d": Syntax(_C, _C_FUNCTION, r"import\s", r"module\s", statements=False),
    "elixir": Syntax(
        rf"{_TRIPLE}|{_SCRIPT}",
        r"defp?\s+(?P<name>[\w?!]+)",
        container=r"defmodule\s+(?P<name>[\w.]+)\s+do\b",
        braces=False,
    ),
    "go": Syntax(_GO, r"func\s+(?P<name>\w+)", r"import\b", r"package\s", statements=False),
    "haskell": Syntax(
        rf"--[^\n]*|\{{-.*?(?:-\}}|\Z)|{_DOUBLE}|'\\?[^\n]'",
        r"(?!(?:import|module|data|type|newtype|class|instance)\s)(?P<name>[a-z_][\w']*+)[^=]*(=|::)",
        r"import\s",
        r"module\s",
        statements=False,
        braces=False,
    ),
    "java": Syntax(_C, _C_FUNCTION, r"import\s", r"package\s", _CLASS, statements=False),
    "javascript": Syntax(_JS, _JS_FUNCTION),
    "julia": Syntax(
        rf"{_TRIPLE}|#=.*?(?:=#|\Z)|#[^\n]*|{_DOUBLE}|'\\?[^\n]'",
        r"(?:function\s+|(?=[\w!]+\([^\n]*\)(?:::\S{1,80})?\s*+=[^=]))(?P<name>[\w!]+)",
        r"(?:using|import)\s",
        braces=False,
    ),
    "lua": Syntax(
        rf"(?:--)?\[\[.*?(?:\]\]|\Z)|--[^\n]*|{_DOUBLE}|{_SINGLE}",
        r"(?:local\s+)?(?:function\s+|(?=\w+\s*=\s*function))(?P<name>\w+)",
        braces=False,
    ),
    "ocaml": Syntax(
        rf"\(\*.*?(?:\*\)|\Z)|{_DOUBLE}|'\\?[^\n]'",
        r"let\s+(?:rec\s+)?(?P<name>[a-zA-Z]\w*)\s+(?:[^=\s]|=\s*fun)",
        r"open\s",
        braces=False,
    ),
    "perl": Syntax(_SCRIPT, r"sub\s+(?P<name>\w+)", r"use\s"),
    "php": Syntax(
        rf"{_SLASHES}|{_SCRIPT}", r"function\s+&?(?P<name>\w+)", r"declare\b", r"<\?php|\?>"
    ),
    "r": Syntax(_SCRIPT, r"(?P<name>[\w.]+)\s*(?:<-|=)\s*function\b", r"library\("),
    "racket": Syntax(
        rf"#\\.|;[^\n]*|#\|.*?(?:\|#|\Z)|{_DOUBLE}",
        r"\(define\s+\((?P<name>[^\s()]+)",
        r"\(require\s",
        r"#lang\s",
        braces=False,
    ),
    "ruby": Syntax(_SCRIPT, r"def\s+(?P<name>[\w?!]+)", r"require\s", braces=False),
    "rust": Syntax(
        _C, r"(?:pub\s+)?(?:fn|mod)\s+(?P<name>\w+)", r"(?:use|extern crate)\s", statements=False
    ),
    "scala": Syntax(_C, r"(?:\w++\s++)*?def\s+(?P<name>\w+)", r"import\s", r"package\s", _CLASS),
    "typescript": Syntax(_JS, _JS_FUNCTION),
}


@dataclass(frozen=True)
class Piece:
    """An import, a definition or a statement, with the comments above it."""

    text: str
    bare: str
    """The same text, of the same length, with comments and strings blanked out."""

    @cached_property
    def start(self) -> int | None:
        """Where the first line of code starts that is no attribute or annotation."""
        lines = _CODE_LINE.finditer(self.bare)
        return next((line.start("code") for line in lines if not _LEADS.match(line["code"])), None)

    def match(self, pattern: str) -> re.Match[str] | None:
        """Match `pattern` at `start`."""
        return None if self.start is None else re.compile(pattern).match(self.bare, self.start)

    def named(self, pattern: str) -> str | None:
        match = self.match(pattern)
        return match["name"] if match else None


def blanked(source: str, syntax: Syntax) -> str:
    """`source` with spaces for its comments and strings, so that neither is taken for code."""
    return re.sub(syntax.opaque, lambda m: re.sub(r"[^\n]", " ", m[0]), source, flags=re.DOTALL)


def open_braces(source: str, syntax: Syntax) -> int:
    bare = blanked(source, syntax)
    return bare.count("{") - bare.count("}")


def split_pieces(source: str, syntax: Syntax) -> list[Piece]:
    """`source`, all of it, cut before each line that starts something new at the left margin."""
    bare = blanked(source, syntax)
    cuts = [0]
    margin: str | None = None
    depth = end_of_code = 0
    leading = True
    for line in _CODE_LINE.finditer(bare):
        code = line["code"]
        margin = line[0].removesuffix(code) if margin is None else margin
        if depth <= 0 and not leading and not _CONTINUES.match(line[0].removeprefix(margin)):
            cuts.append(end_of_code)
        depth = max(depth + code.count("{") - code.count("}"), 0) if syntax.braces else 0
        leading, end_of_code = bool(_LEADS.match(code)), line.end()
    spans = zip(cuts, [*cuts[1:], len(source)], strict=True)
    return [Piece(source[start:end], bare[start:end]) for start, end in spans]
