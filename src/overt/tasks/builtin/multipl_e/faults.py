"""Bugs in MultiPL-E's translations that make every answer fail.

They are reported with the score but not repaired, so that scores compare with published ones.
"""

_BARE_LINE_BREAK = (r"^HumanEval_51_", "a string of the tests holds a bare line break")
_BARE_QUOTES = (r"^mbpp_(563|725)_", "a string of the tests holds bare quotation marks")
_CAPITAL_PARAMETER = (r"^HumanEval_(84|91)_", "a parameter's name starts with a capital")
_OTHER_RESULT = "the tests expect a value that the signature cannot return"
_OTHER_ARGUMENT = "the tests pass a value that the signature does not take"

FAULTS: dict[str, tuple[tuple[str, str], ...]] = {
    "cpp": ((r"^HumanEval_137_", "the prompt does not compile"),),
    "csharp": (
        (r"\.Equals\(\(new (List|Dictionary)<", "the tests compare collections by identity"),
        (r"^HumanEval_(12|162)_", "the tests call Equals on the null that they expect"),
        (r"^HumanEval_136_", "the tests compare tuples of different types"),
    ),
    "d": ((r"^HumanEval_(4|20|71)_", "the tests compare a float exactly with a double"),),
    "elixir": (
        _CAPITAL_PARAMETER,
        (r"^HumanEval_153_", "the function's name starts with a capital"),
    ),
    "go": ((r"^HumanEval_87_", "the tests do not compile"),),
    "haskell": (
        _BARE_LINE_BREAK,
        _CAPITAL_PARAMETER,
        (r"^HumanEval_(12|90|128|136|162)_", _OTHER_RESULT),
        (r"^HumanEval_(71|92|151)_", "the tests hold a malformed number"),
        (r"^HumanEval_(120|152)_", "the function has the name of one of the Prelude's"),
    ),
    "java": ((r"^HumanEval_136_", _OTHER_RESULT),),
    "javascript": (_BARE_LINE_BREAK, _BARE_QUOTES, (r"^mbpp_237_", "the tests do not parse")),
    "julia": (
        (r"^HumanEval_(87|92)_", _OTHER_ARGUMENT),
        (r"^HumanEval_95_", "the signature does not parse"),
    ),
    "lua": ((r"^mbpp_237_", "the tests compare keys that are tables by identity"),),
    "ocaml": (
        (r"\(assert .*\(~\d", "the tests write a negative number as (~1), which is not OCaml"),
        (r"^HumanEval_(12|151|162)_", "the tests do not compile"),
        (r"^HumanEval_(68|84|87|91|95|111|153)_", "the prompt or its types do not compile"),
    ),
    "php": (
        (r"^(HumanEval_23|mbpp_105|mbpp_460)_", "the function has the name of one of PHP's own"),
        (r"^mbpp_237_", "the tests use an array as a key"),
    ),
    "rust": ((r"^mbpp_67_", _OTHER_RESULT),),
    "scala": ((r"^HumanEval_(103|125|136)_", _OTHER_RESULT),),
    "typescript": (_BARE_QUOTES, (r"^mbpp_(65|253|278|294|297|405|410)_", _OTHER_ARGUMENT)),
}
"""For each language: a regex for the id, prompt and tests of a broken problem, and the reason."""
