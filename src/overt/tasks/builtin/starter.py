"""Twenty easy problems that ship with Overt, for trying a model or a set-up in a minute."""

from collections.abc import Sequence
from typing import Any

from overt.records import Problem
from overt.tasks.builtin.humaneval import HumanEvalFormat
from overt.tasks.builtin_task import BuiltinTask

# A signature, a docstring, a solution, and what the function returns for some arguments.
_PROBLEMS: tuple[tuple[str, str, str, dict[str, Any]], ...] = (
    (
        "square(x: int) -> int",
        "Return x multiplied by itself.",
        "return x * x",
        {"3": 9, "0": 0, "-4": 16, "12": 144},
    ),
    (
        "is_even(n: int) -> bool",
        "Return True if n is even, and False if it is odd.",
        "return n % 2 == 0",
        {"4": True, "7": False, "0": True, "-3": False},
    ),
    (
        "larger(a: int, b: int) -> int",
        "Return the larger of a and b.",
        "return max(a, b)",
        {"2, 5": 5, "9, 1": 9, "-3, -8": -3, "4, 4": 4},
    ),
    (
        "reverse_text(text: str) -> str",
        "Return the text reversed.",
        "return text[::-1]",
        {"'abc'": "cba", "''": "", "'a b'": "b a", "'stressed'": "desserts"},
    ),
    (
        "total(numbers: list) -> int",
        "Return the sum of the numbers.",
        "return sum(numbers)",
        {"[1, 2, 4]": 7, "[]": 0, "[-5, 5]": 0, "[10]": 10},
    ),
    (
        "shout(text: str) -> str",
        "Return the text in upper case.",
        "return text.upper()",
        {"'hello'": "HELLO", "'Mixed Case'": "MIXED CASE", "'42'": "42"},
    ),
    (
        "last_item(items: list)",
        "Return the last item of a list that is not empty.",
        "return items[-1]",
        {"[4, 9, 6]": 6, "['a']": "a", "[7, 1]": 1},
    ),
    (
        "count_words(text: str) -> int",
        "Return the number of words in the text.",
        "return len(text.split())",
        {"'one two three'": 3, "''": 0, "'word'": 1, "'two  spaces'": 2},
    ),
    (
        "double_all(numbers: list) -> list",
        "Return a list with each number doubled.",
        "return [2 * n for n in numbers]",
        {"[1, 2, 3]": [2, 4, 6], "[]": [], "[-5, 0]": [-10, 0]},
    ),
    (
        "average(numbers: list) -> float",
        "Return the mean of a list that is not empty.",
        "return sum(numbers) / len(numbers)",
        {"[2, 4, 9]": 5.0, "[1, 2]": 1.5, "[-3]": -3.0},
    ),
    (
        "count_vowels(text: str) -> int",
        "Return how many letters of a lower-case text are vowels.",
        "return sum(letter in 'aeiou' for letter in text)",
        {"'banana'": 3, "'tsk'": 0, "'education'": 5, "''": 0},
    ),
    (
        "factorial(n: int) -> int",
        "Return the factorial of n.",
        "return 1 if n == 0 else n * factorial(n - 1)",
        {"4": 24, "0": 1, "1": 1, "10": 3628800},
    ),
    (
        "is_palindrome(word: str) -> bool",
        "Return True if the word reads the same backwards.",
        "return word == word[::-1]",
        {"'level'": True, "'lever'": False, "'noon'": True, "'abca'": False},
    ),
    (
        "keep_negative(numbers: list) -> list",
        "Return the numbers that are below zero, in order.",
        "return [n for n in numbers if n < 0]",
        {"[3, -1, 0, -7]": [-1, -7], "[1, 2]": [], "[-2, -2]": [-2, -2]},
    ),
    (
        "digit_sum(n: int) -> int",
        "Return the sum of the digits of a number that is not negative.",
        "return sum(map(int, str(n)))",
        {"172": 10, "0": 0, "9": 9, "1000": 1},
    ),
    (
        "clamp(x: int, low: int, high: int) -> int",
        "Return the number from low to high that is nearest to x.",
        "return max(low, min(x, high))",
        {"12, 0, 10": 10, "-1, 0, 10": 0, "4, 0, 10": 4, "3, 3, 3": 3},
    ),
    (
        "initials(name: str) -> str",
        "Return the first letter of each word, joined together.",
        "return ''.join(word[0] for word in name.split())",
        {"'North Sea'": "NS", "'central processing unit'": "cpu", "'X'": "X"},
    ),
    (
        "second_largest(numbers: list) -> int",
        "Return the second largest of the distinct numbers.",
        "return sorted(set(numbers))[-2]",
        {"[3, 8, 5]": 5, "[9, 9, 2]": 2, "[-1, -6, -4, 0]": -1},
    ),
    (
        "running_total(numbers: list) -> list",
        "Return the sum of the first number, of the first two, and so on.",
        "return [sum(numbers[: i + 1]) for i in range(len(numbers))]",
        {"[1, 2, 4]": [1, 3, 7], "[]": [], "[5, -5, 5]": [5, 0, 5]},
    ),
    (
        "format_minutes(minutes: int) -> str",
        "Return a duration as hours, a colon and two digits of minutes.",
        "return f'{minutes // 60}:{minutes % 60:02}'",
        {"125": "2:05", "0": "0:00", "59": "0:59", "600": "10:00"},
    ),
)


class Starter(HumanEvalFormat, BuiltinTask):
    name = "starter"
    description = "Twenty easy Python functions, for a first try; needs no download"
    licence = "Apache-2.0"
    credit = "Overt (model-written)"
    max_new_tokens = 96

    def problems(self) -> Sequence[Problem]:
        return [_problem(f"starter/{number}", *entry) for number, entry in enumerate(_PROBLEMS)]


def _problem(
    problem_id: str, signature: str, docstring: str, solution: str, results: dict[str, Any]
) -> Problem:
    """Build a problem that tests all `results` and shows the first as a doctest."""
    name = signature.partition("(")[0]
    arguments, result = next(iter(results.items()))
    example = f"    >>> {name}({arguments})\n    {result!r}\n"
    asserts = [f"    assert candidate({call}) == {wanted!r}\n" for call, wanted in results.items()]
    row = {
        "task_id": problem_id,
        "prompt": f'def {signature}:\n    """{docstring}\n\n{example}    """\n',
        "entry_point": name,
        "canonical_solution": f"    {solution}\n",
        "test": "def check(candidate):\n" + "".join(asserts),
    }
    return Problem(problem_id, row)


TASKS = [Starter()]
