"""Faults of MultiPL-E's translations that fail every answer.

They are named with the score, not repaired, so that scores compare with published ones.
"""

FAULTS: dict[str, tuple[tuple[str, str], ...]] = {
    "csharp": (
        (r"\.Equals\(\(new (List|Dictionary)<", "the tests compare collections by identity"),
    ),
    "javascript": ((r"^HumanEval_51_", "a string of the tests holds a bare line break"),),
    "julia": ((r'""""\nfunction', "the docstring ends with a fourth quotation mark"),),
    "ocaml": (
        (r"\(assert .*\(~\d", "the tests write a negative number as (~1), which is not OCaml"),
        (r"^HumanEval_(12|151|162)_", "the tests do not compile"),
        (r"^HumanEval_(68|84|87|91|95|111|153)_", "the prompt or its types do not compile"),
    ),
    "php": ((r"^HumanEval_23_", "PHP does not let a program define strlen"),),
}
"""For each language: a pattern for a problem's id, prompt and tests, and what is then wrong."""
