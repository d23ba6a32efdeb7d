"""Special cases for single problems that EvalPlus keeps in its code, not in its data files."""

from collections.abc import Mapping


def _each(value: str, *numbers: int) -> dict[str, str]:
    return {f"Mbpp/{number}": value for number in numbers}


RULES: Mapping[str, str] = {
    "HumanEval/32": "any_root",
    **_each("any_order", 2, 7, 111, 140, 232, 249, 579, 769),
    **_each("found_or_not", 737, 787, 794),
    "Mbpp/164": "any_truth_value",
    "Mbpp/295": "same_or_zero",
    "Mbpp/558": "same_or_padded_digits",
    "Mbpp/581": "same_or_upright_height",
}
"""For problems with several right answers: the method of `grader.Checker` that accepts them."""

SHAPES: Mapping[str, str] = {
    **_each("tuple", 2, 116, 132, 143, 222, 261, 273, 394, 399, 421, 424, 429, 470, 560, 579),
    **_each("tuple", 596, 616, 630, 726, 740, 744, 809),
    **_each("list/tuple", 63, 64, 70, 94, 120, 237, 272, 299, 400, 409, 417, 438, 473, 614, 780),
    **_each("list/tuple, same", 75, 413, 444, 753),
    **_each("same, tuple", 106, 750),
    **_each("tuple, same", 250, 307, 405, 446, 617, 720, 763, 808),
    **_each("tuple/tuple", 259, 401, 445),
    **_each("tuples", 580, 615, 791),
    "Mbpp/115": "list/set",
    "Mbpp/124": "float, complex",
    "Mbpp/252": "complex",
    "Mbpp/278": "tuple/tuple if list",
    "Mbpp/722": "dict/tuple, same",
}
"""The argument types that JSON cannot store, one per argument; the last applies to all the rest.
`list/tuple` is a list of tuples. The names are the keys of `recorder.TYPES`."""
