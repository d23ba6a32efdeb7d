"""Keys of a generation config that are not generation settings: typos, and other tools' keys."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from overt.config.stored import TEMPLATE_KWARGS
from overt.errors import suggestion, within_edits
from overt.settings.groups import declared
from overt.settings.layers import show
from overt.settings.other_names import letters, overts_name
from overt.settings.resolution import Fault, raise_faults
from overt.settings.transformers_keys import SETTINGS

logger = logging.getLogger("overt.config")

_NO_TYPO = re.compile(
    r"[_#/$].*"  # A comment, or a setting that was commented out.
    r"|top_[an]|min_k|max_num_tokens|model_type|patch_size|skip_prompt|speed|trust_remote_code"
    r"|stream|([bes]o[a-z]|cls|end|pred|sep)_token_id|(eos|bos|pad)_token"
)
"""Keys that real models and tools use, although they resemble the name of a setting."""


def refuse_typos(keys: Mapping[str, Any], origin: str) -> None:
    """Raise for each of `keys` that is a near miss of a setting, or a setting of another group."""
    faults = []
    for key, value in keys.items():
        unset = key in declared() and value is None
        if not unset and not _NO_TYPO.fullmatch(key) and (name := _near_miss(key)):
            faults.append(Fault(f"{_quoted(key)} is not {_noun(key)}", origin, _fix(key, name)))
    raise_faults(faults)


def warn_ignored(keys: Mapping[str, Any], origin: str) -> None:
    """Log a warning for each of `keys`, with the likely fix. Values may be secret, and stay out."""
    for key, value in keys.items():
        fix = _likely_fix(key, value)
        message = f"{_quoted(key)} in {origin} is not {_noun(key)}, so it is ignored"
        logger.warning("%s", f"{message}; {fix}" if fix else message)


def _near_miss(key: str) -> str | None:
    """The setting that `key` misspells or cuts short, whatever its case and separators.

    One typo is allowed, and two in a name of ten letters or more.
    """
    typed, names = letters(key), {letters(name): name for name in declared()}
    for typos in range(3):
        for spelt, name in names.items():
            if (typos < 2 or len(spelt) >= 10) and within_edits(typed, spelt, typos):
                return suggestion(key, declared()) or name
    # Only a cut inside a word, as in `temp`. Whole words, as in `stop`, are often another tool's.
    for name in SETTINGS:
        if len(typed) >= 4 and letters(name).startswith(typed):
            return name if re.match("_?".join(typed) + "[a-z]", name) else None
    return None


def _likely_fix(key: str, value: Any) -> str:
    if key == TEMPLATE_KWARGS:
        return f"pass --{key}, or store it in a named config with overt config save --name"
    if isinstance(value, Mapping) and (nested := _nested_settings(value)):
        return f"move {', '.join(nested)} to the top level"
    if name := overts_name(key, SETTINGS):
        return f"Overt calls it {name}"
    if key in declared():
        return _fix(key, key)
    guess = None if _NO_TYPO.fullmatch(key) else _near_miss(key)
    return _fix(key, guess) if guess else ""


def _nested_settings(table: Mapping[Any, Any]) -> list[str]:
    deeper = (_nested_settings(value) for value in table.values() if isinstance(value, Mapping))
    return sorted((table.keys() & SETTINGS.keys()).union(*deeper))


def _fix(key: str, name: str) -> str:
    if name in SETTINGS or name == TEMPLATE_KWARGS:
        return f"did you mean {name}?"
    guess = "" if key == name else f"did you mean {name}? "
    return f"{guess}a generation config cannot hold it: remove it there, and pass --{name}"


def _noun(key: str) -> str:
    return "a generation setting" if key in declared() else "a setting"


def _quoted(key: str) -> str:
    return key if key.isidentifier() else show(key)
