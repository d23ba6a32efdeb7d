"""The work of extraction grows linearly. It is counted, so the clock plays no part.

Work inside a regular expression cannot be counted; benchmarks/extraction.py times it.
"""

import ast
import sys

import pytest

from benchmarks.extraction import PROMPTS, SHAPES, extractors, reply
from overt.tasks.extraction.other_source import SYNTAX


def work(extract, text, monkeypatch):
    """The calls that Python makes, and the characters that it parses."""
    calls = parsed = 0

    def count(*_):
        nonlocal calls
        calls += 1

    def parse(source, *arguments, real=ast.parse):
        nonlocal parsed
        parsed += len(source)
        return real(source, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(ast, "parse", parse)
        sys.setprofile(count)
        try:
            extract(text)
        finally:
            sys.setprofile(None)
    return calls + parsed


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "languages", [[], pytest.param(["java", "javascript", "ruby"], marks=pytest.mark.slow)]
)
def test_three_times_the_length_is_about_three_times_the_work(shape, languages, monkeypatch):
    short, long = reply(shape, 1500), reply(shape, 4500)
    for name in languages or ["python", "python script", "own task"]:
        extract = extractors(languages)[name]
        extract(short)  # Compiles the regular expressions, unless an earlier test has.
        growth = work(extract, long, monkeypatch) / work(extract, short, monkeypatch)
        assert growth < 1.3 * len(long) / len(short), name


@pytest.mark.parametrize("shape", ["deep expression", "long expression", "nested classes"])
def test_nesting_that_no_parser_takes_is_still_handed_to_the_tests(shape):
    text = reply(shape, 12_000)
    for name, extract in extractors(["java"]).items():
        assert SHAPES[shape][1] * 100 in extract(text), name


def test_the_benchmark_has_every_language():
    assert PROMPTS.keys() == SYNTAX.keys()
