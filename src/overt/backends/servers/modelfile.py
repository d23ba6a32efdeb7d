"""Reads the parameters of an Ollama model's Modelfile as a generation config."""

import logging
from ast import literal_eval
from contextlib import closing

from overt.backends.servers.connection import Connection
from overt.backends.servers.dialect import Json
from overt.backends.servers.dialects.ollama import DIALECT, ignored_penalty
from overt.errors import ServerError
from overt.settings.loading import LoadSettings
from overt.settings.transformers_keys import SETTINGS

logger = logging.getLogger(__name__)

MODELFILE = "the Modelfile"
_RENAMED = {
    "num_predict": "max_new_tokens",
    "repeat_penalty": "repetition_penalty",
    "stop": "stop_strings",
}
_SAMPLING = {"temperature", "top_k", "top_p", "min_p"}
# These say how the model is loaded. No request overrides them, so the server applies them.
_FOR_THE_SERVER = {
    *("num_ctx", "num_keep", "num_batch", "num_thread", "num_gpu", "main_gpu"),
    *("use_mmap", "use_mlock", "low_vram", "numa"),
}


def read_modelfile(model: str, load: LoadSettings) -> Json:
    """Ask the server for the parameters, and warn of those that the backend cannot apply."""
    with closing(Connection(DIALECT.root(load.base_url or ""), load, DIALECT)) as connection:
        version = connection.request_optional("/api/version").get("version")
        shown = connection.request_optional("/api/show", {"model": model})
    try:
        config = _parsed(shown.get("parameters") or "")
        unusable = ignored_penalty(version, shown)
    except (ValueError, SyntaxError, TypeError, AttributeError) as error:
        raise ServerError(
            f"cannot read the parameters in the Modelfile of {model}: {error}",
            "pass --generation_config none to do without them",
        ) from None
    unusable |= {
        name: rule.note for name, rule in DIALECT.rules.items() if rule.kind == "unsupported"
    }
    for name in sorted(config.keys() & unusable.keys()):
        if config.pop(name) != SETTINGS[name].default:
            message = "%s in %s cannot be applied, so it is ignored; %s"
            logger.warning(message, name, MODELFILE, unusable[name])
    # Ollama has no switch for sampling: it samples unless the temperature is 0.
    return config | ({"do_sample": True} if config.keys() & _SAMPLING else {})


def _parsed(parameters: str) -> Json:
    """Each line holds a name and a literal of Go. Each stop string has a line of its own."""
    config: Json = {}
    for line in parameters.splitlines():
        key, literal = line.split(maxsplit=1)
        if key in _FOR_THE_SERVER:
            continue
        value = literal == "true" if literal in ("true", "false") else literal_eval(literal)
        name = _RENAMED.get(key, key)
        config[name] = [*config.get(name, ()), value] if key == "stop" else value
    return dict(sorted(config.items()))
