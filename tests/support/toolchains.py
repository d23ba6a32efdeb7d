"""Which languages the tests run, and a way to judge many programs at once."""

import shutil

import pytest

from overt.sandbox.languages import LANGUAGES
from overt.settings.groups import ScoreSettings

LARGE = {"d", "elixir", "haskell", "julia", "r", "racket", "scala"}
"""Outside CI, their tests skip where they are not installed. The others are required."""


def needs(language):
    tools = LANGUAGES[language].tools if language in LANGUAGES else ()
    missing = [tool for tool in tools if shutil.which(tool) is None]
    if missing and language in LARGE:
        pytest.skip(f"{missing[0]} is not installed")


def judge(sandbox, programs, **limits):
    """The outcome of each program of a dict."""
    settings = ScoreSettings(**{"timeout": 20.0, **limits})
    futures = {key: sandbox.submit(program, settings) for key, program in programs.items()}
    return {key: future.result() for key, future in futures.items()}


def other_than(expected, outcomes):
    """The outcomes whose status is none of the words in `expected`, with their output."""
    return {
        k: (o.status, o.output) for k, o in outcomes.items() if o.status not in expected.split()
    }
