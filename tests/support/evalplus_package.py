"""The evalplus package as an oracle, without the libraries that only its downloads need."""

import importlib
import sys
from pathlib import Path
from unittest.mock import MagicMock, patch

import pytest

_INSTALLED = str(Path(__file__).parents[2] / ".tools/evalplus")
"""Where `.ci/install-evalplus` puts it."""
_UNUSED = (
    "evalplus.data",
    "evalplus.gen.util",
    "openai",
    "stop_sequencer",
    "torch",
    "transformers",
)


def evalplus_module(name):
    """Import `evalplus.<name>`, or skip the test."""
    if _INSTALLED not in sys.path:
        sys.path.append(_INSTALLED)
    for needed in ("evalplus", "tree_sitter", "tree_sitter_python", "termcolor", "tqdm", "rich"):
        pytest.importorskip(needed)
    with patch.dict(sys.modules, {module: MagicMock() for module in _UNUSED}):
        return importlib.import_module(f"evalplus.{name}")
