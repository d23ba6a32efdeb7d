"""Read a user's own config file: JSON, TOML or YAML, by its suffix."""

import re
import tomllib
from pathlib import Path
from typing import Any

from overt.errors import ConfigError, InputError
from overt.files.limits import MAX_CONFIG, MAX_DEPTH
from overt.files.strict_json import parse_json, too_deep
from overt.files.text_files import read_text

SUFFIXES = (".json", ".toml", ".yaml", ".yml")

# tomllib takes quadratic time over the parts of a dotted key.
_DEEP_TOML_KEY = re.compile(
    r"""(?:^|[{,])[ \t[]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+)"""
    f"{{{MAX_DEPTH}}}",
    re.MULTILINE,
)


def read_config_file(path: Path) -> dict[str, Any]:
    """The keys and values in the file. Any suffix but TOML's and YAML's means JSON."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    try:
        text = read_text(path, max_size=MAX_CONFIG)
        if suffix == ".toml":
            content = _parse_toml(text, path)
        elif suffix in (".yaml", ".yml"):
            from overt.files.strict_yaml import parse_yaml

            content = parse_yaml(text, str(path))
        else:
            content = parse_json(text, str(path))
    except InputError as error:
        raise ConfigError(error.message, error.hint) from None
    if not isinstance(content, dict):
        raise ConfigError(
            f"{path} does not hold settings by name", 'write them as in {"temperature": 0.2}'
        )
    return content


def _parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        # With a last line end, a mistake on the last line is reported by its number too.
        if not _DEEP_TOML_KEY.search(text) and not too_deep(content := tomllib.loads(text + "\n")):
            return content
    except ValueError as error:
        problem = str(error).replace("Cannot overwrite a value", "a key is repeated")
        raise ConfigError(f"{path} is not valid TOML: {problem}", "correct it there") from None
    except RecursionError:
        pass
    raise ConfigError(
        f"{path} is nested more deeply than the limit of {MAX_DEPTH} levels",
        "check that this is the right file",
    )
