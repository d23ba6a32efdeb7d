"""The parts of a verdict's output that tell nothing of a hidden test.

A program can print its input or raise it in a message, so nothing is shown because it looks
harmless. What is shown is a line of the answer itself, or the words of Python or of a compiler.
"""

import builtins
import re
import types
from collections.abc import Collection

from overt.records import Program

_EXCEPTIONS = {
    name
    for name, value in vars(builtins).items()
    if isinstance(value, type) and issubclass(value, BaseException)
}
_TYPES = {
    value.__name__
    for value in (*vars(builtins).values(), *vars(types).values())
    if isinstance(value, type)
}
_RAISED = re.compile(r"(?m)^(\w+)(?:: (.*))?$")
_FRAME = re.compile(r"(?m)^(?:line \d+, in \S+: | +File .*, line \d+.*\n ++(?!File ))(.+)$")
_SCRIPT_FAILED = "the program ended with status"
_STOCK_MESSAGES = r"""
    (?:list|string|tuple|range object)(?: assignment)? index out of range
    (?:float |integer )?(?:floor )?(?:division|modulo|division or modulo) by zero
    pop from (?:an )?empty (?:list|set|deque)
    (?:min|max)\(\) (?:arg is an empty sequence|iterable argument is empty)
    (?:too many|not enough) values to unpack
    invalid literal for int\(\)
    could not convert string to float
    maximum recursion depth exceeded
    math domain error
    EOF when reading a line
    name 'NAME' is not defined
    the code does not define NAME
    No module named 'NAME'
    cannot access local variable 'NAME' where it is not associated with a value
    local variable 'NAME' referenced before assignment
    (?:module )?'NAME' (?:object )?has no attribute 'NAME'
    'NAME' object is not (?:callable|iterable|subscriptable)
    'NAME' object (?:cannot be interpreted as an integer|does not support item assignment)
    '[<>]=?' not supported between instances of 'NAME' and 'NAME'
    unsupported operand type\(s\) for [-+*/%&|^=]{1,3}: 'NAME' and 'NAME'
    can only concatenate NAME \(not "NAME"\) to NAME
    object of type 'NAME' has no len\(\)
    unhashable type: 'NAME'
    NAME\(\) missing \d required positional arguments?
    NAME\(\) takes \d positional arguments? but \d (?:was|were) given
"""
_STOCK = [
    re.compile(m.strip().replace("NAME", r"(\w+)")) for m in _STOCK_MESSAGES.split("\n")[1:-1]
]
_QUOTED = re.compile(r"""["']([^"'\n]*)["']""")
_MOST_ERRORS = 5


def python_error(output: str, code: str, prompt: str) -> str:
    """The answer's line that raised, the built-in exception, and Python's own words for it."""
    raised = [
        match
        for match in _RAISED.finditer(output)
        if match[1] in _EXCEPTIONS and not (match[2] or "").startswith(_SCRIPT_FAILED)
    ]
    if not raised:
        return ""
    own = {line.strip() for line in code.splitlines()}
    frames = _FRAME.findall(output, 0, raised[-1].start())
    line = next((frame for frame in reversed(frames) if frame.strip() in own), "")
    defined = re.findall(r"\b(?:def|class) +(\w+)", code)
    message = _stock_part(raised[-1][2] or "", {*_TYPES, *defined, *_words(line or prompt)})
    return "\n".join(filter(None, [line, ": ".join(filter(None, [raised[-1][1], message]))]))


def _stock_part(message: str, names: Collection[str]) -> str:
    """The start of `message`, if Python wrote it and it mentions only `names`."""
    matches = filter(None, (pattern.match(message) for pattern in _STOCK))
    return next((match[0] for match in matches if all(n in names for n in match.groups())), "")


def compiler_errors(output: str, program: Program, file: str) -> str:
    """The errors that lie in the answer's own lines. `file` holds the answer, then the tests."""
    code, lines = program.code.rstrip().split("\n"), output.splitlines()
    literals = " ".join(_QUOTED.findall(program.tests))
    hidden = {*_words(literals), *re.findall(r"\b\d+\b", program.tests)} - _words(program.code)
    place = re.compile(rf"{re.escape(file)}[:(](\d+)(?:[:,]\d+)?\)?:?(.*)")
    errors = []
    for before, line in zip(["", *lines], lines, strict=False):
        if (match := place.search(line)) and 0 < int(match[1]) <= len(code):
            message = match[2].strip() or before  # rustc names the place under the message.
            if re.match(r"(?i)note|warning|deprecation|help|required", message):
                continue
            source = code[int(match[1]) - 1].strip()
            errors.append(f"{source}\n  {'error' if hidden & _words(message) else message}")
    return "\n".join(list(dict.fromkeys(errors))[:_MOST_ERRORS])


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))
