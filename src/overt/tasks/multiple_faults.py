"""Faults of MultiPL-E's translations that fail every answer.

They are named with the score, not repaired, so that scores compare with published ones.
"""

FAULTS: dict[str, tuple[tuple[str, str], ...]] = {
    "cpp": ((r"^HumanEval_137_", "the prompt does not compile"),),
    "csharp": (
        (r"\.Equals\(\(new (List|Dictionary)<", "the tests compare collections by identity"),
        (r"^HumanEval_(12|162)_", "the tests call Equals on the null that they expect"),
        (r"^HumanEval_136_", "the tests compare tuples of different types"),
    ),
    "go": ((r"^HumanEval_87_", "the tests do not compile"),),
    "java": ((r"^HumanEval_136_", "the tests expect a value that the signature cannot return"),),
    "javascript": ((r"^HumanEval_51_", "a string of the tests holds a bare line break"),),
    "julia": ((r'""""\nfunction', "the docstring ends with a fourth quotation mark"),),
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
}
"""For each language: a pattern for a problem's id, prompt and tests, and what is then wrong."""
