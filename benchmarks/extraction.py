"""Times the extraction of code from long replies of awkward shapes, at two lengths.

    python benchmarks/extraction.py [--kilobytes 100] [--all_languages]

Linear time gives a growth near 4 for four times the length, and quadratic time 16.
"""

import argparse
import time
from collections.abc import Callable

from overt.tasks.extraction.blocks import pick_block
from overt.tasks.extraction.other_languages import whole_program
from overt.tasks.extraction.python import python_answer

PROMPTS = {
    "bash": "add() {\n",
    "cpp": "long add(long x, long y) {\n",
    "csharp": "class Problem {\n    public static long add(long x, long y) {\n",
    "d": "long add(long x, long y)\n",
    "elixir": "defmodule Problem do\n  def add(x, y) do\n",
    "go": "package add\n\nfunc add(x int, y int) int {\n",
    "haskell": "add :: Int -> Int -> Int\nadd x y =",
    "java": "class Problem {\n    public static long add(long x, long y) {\n",
    "javascript": "function add(x, y){\n",
    "julia": "function add(x, y)\n",
    "lua": "local function add(x, y)\n",
    "ocaml": "let add (x : int) (y : int) : int =\n",
    "perl": "sub add {\n",
    "php": "<?php\nfunction add($x, $y) {\n",
    "r": "add <- function(x, y) {",
    "racket": "#lang racket\n(define (add x y)\n",
    "ruby": "def add(x, y)\n",
    "rust": "fn add(x: isize, y: isize) -> isize {\n",
    "scala": "object Problem {\n    def add(x : Long, y : Long) : Long = {\n",
    "typescript": "function add(x: number, y: number): number {\n",
}
ANSWER = (
    "```\ndef add(a, b):\n    return f0(a)\n```\n```\nfunction add(x, y) { return f0(x); }\n```"
)

# Each shape is a start, a part that is repeated with its number for @ and the next for %, an end.
SHAPES = {
    "one block repeated": ("", "```python\nx = 1\n```\n", ANSWER),
    "many blocks": ("", "```\nx@ = 1\n```\n", ANSWER),
    "many drafts": ("", "```\ndef add(a, b):\n    return @\n```\n", ""),
    "many scripts": ("", "```\nimport os\nprint(input(), @)\n```\n", ""),
    "many bodies": ("", "```\n    return (@\n```\n", ""),
    "helpers in a chain": ("```\n", "def f@(a):\n    return f%(a)\n", "```\n" + ANSWER),
    "helpers in blocks": ("", "```\ndef f@(a):\n    return f%(a)\n```\n", ANSWER),
    "helpers in braces": ("", "```\nfunction f@(a) { return f%(a); }\n```\n", ANSWER),
    "set-up lines": ("```\nf0 = {}\n```\n", "```\nf0[@] = 1\n```\n", ANSWER),
    "one long line": ("```\n", "a=@;", "\n```"),
    "unclosed brackets": ("", "x@ = (\n", ""),
    "nested brackets": ("", "x = (\n", ")\n" * 200),
    "unclosed calls": ("```\nint ", "a( ", ";"),
    "unclosed braces": ("```\n", "{", ""),
    "closing brackets": ("```\nconst a = f(", ")::", ""),
    "unclosed docstrings": ("", '```\nx@ = """\n```\n', ""),
    "unclosed comments": ("", "```\n/* (* {- #| --[[ @\n```\n", ""),
    "escaped quotes": ('```\nx = "', "\\\"\\'", ""),
    "fences after code": ("", "So ```py\n# @```\n", ""),
    "opening fences": ("", "```python\n", ""),
    "spaces": ("```py ", " ", "x\n```\n/*" + " " * 99),
    "decorators": ("", "@a\n", ""),
    "nested classes": ("```\n", "class A {\n", ""),
    "deep expression": ("```\ndef add(a, b):\n    return ", "-", "a\n```"),
    "long expression": ("```\ndef add(a, b):\n    return a", "+a", "\n```"),
    "reasoning marks": ("", "<think>a</think>\n", ANSWER),
}


def reply(shape: str, length: int) -> str:
    """A reply of about `length` characters."""
    start, part, end = SHAPES[shape]
    numbered = shape != "decorators"
    parts = (
        part.replace("@", str(n)).replace("%", str(n + 1)) if numbered else part
        for n in range(length // len(part))
    )
    return start + "".join(parts) + end


def extractors(languages: list[str]) -> dict[str, Callable[[str], str]]:
    def other(language: str) -> Callable[[str], str]:
        return lambda text: whole_program(text, language, PROMPTS[language], "")

    return {
        "python": lambda text: python_answer(text, "def add(a, b):\n", "add"),
        "python script": lambda text: python_answer(text, "", None),
        "own task": lambda text: pick_block(text, "cpp", "add"),
        **{language: other(language) for language in languages},
    }


def seconds(extract: Callable[[str], str], text: str) -> float:
    start = time.process_time()
    extract(text)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kilobytes", type=int, default=100)
    parser.add_argument("--all_languages", action="store_true")
    args = parser.parse_args()
    chosen = extractors(list(PROMPTS) if args.all_languages else ["java", "javascript"])
    print(f"{'shape':22}{'slowest':15}{'CPU s':>7}{'growth':>8}")
    for shape in SHAPES:
        long, short = reply(shape, args.kilobytes * 1000), reply(shape, args.kilobytes * 250)
        took, name = max((seconds(extract, long), name) for name, extract in chosen.items())
        print(f"{shape:22}{name:15}{took:7.3f}{took / seconds(chosen[name], short):8.1f}")


if __name__ == "__main__":
    main()
