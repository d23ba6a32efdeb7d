"""The table of languages. Python is not in it: its tests run apart from the candidate's code."""

from overt.errors import InputError, did_you_mean, suggestions
from overt.sandbox.languages.compiled import COMPILED
from overt.sandbox.languages.humanevalpack import HUMANEVALPACK
from overt.sandbox.languages.interpreted import INTERPRETED
from overt.sandbox.languages.row import Language

LANGUAGES: dict[str, Language] = dict(sorted({**COMPILED, **INTERPRETED, **HUMANEVALPACK}.items()))
ALL_NAMES = ("python", *LANGUAGES)


def require_known(name: str) -> None:
    if name != "python" and name not in LANGUAGES:
        hint = did_you_mean(suggestions(name, ALL_NAMES)) or f"choose from {', '.join(ALL_NAMES)}"
        raise InputError(f"Overt cannot run the language {name}", hint)
