"""The table of languages. Python is not in it: its tests run apart from the candidate's code."""

from overt.sandbox.languages.compiled import COMPILED
from overt.sandbox.languages.humanevalpack import HUMANEVALPACK
from overt.sandbox.languages.interpreted import INTERPRETED
from overt.sandbox.languages.row import Language

LANGUAGES: dict[str, Language] = dict(sorted({**COMPILED, **INTERPRETED, **HUMANEVALPACK}.items()))
