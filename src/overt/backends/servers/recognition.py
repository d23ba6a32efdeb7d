"""Tells which server is at an address, from routes that each offers without generating."""

from contextlib import closing

from overt.backends.servers.connection import Connection, RequestFailed
from overt.backends.servers.dialect import Json
from overt.backends.servers.dialects import DIALECTS
from overt.errors import InputError
from overt.settings.loading import SERVERS, LoadSettings

_SIGNS = (
    ("llamacpp", "/props", "default_generation_settings"),
    ("ollama", "/api/tags", "models"),
    ("ollama", "/api/version", "version"),
    ("vllm", "/version", "version"),
)


def recognise(base_url: str, settings: LoadSettings) -> str:
    """The backend for the server at `base_url`.

    Only a key that `api_key_env` names is sent, so no server gets a key meant for another.
    """
    rows = _listed(base_url, settings)
    owners = {row.get("owned_by") for row in rows or ()}
    if owner := next((name for name in ("llamacpp", "vllm") if name in owners), None):
        return owner
    with closing(Connection(DIALECTS["llamacpp"].root(base_url), settings)) as connection:
        for backend, route, key in _SIGNS:
            # Many servers have /version, so it counts only when the list of models is locked.
            if (backend != "vllm" or rows is None) and key in (_probe(connection, route) or {}):
                return backend
    if rows is None:
        raise InputError(
            f"cannot tell which server is at {base_url}: it may want a key, or be no model server",
            f"pass --backend with one of {', '.join(SERVERS)}",
        )
    return "openai"


def _listed(base_url: str, settings: LoadSettings) -> list[Json] | None:
    with closing(Connection(DIALECTS["openai"].root(base_url), settings)) as connection:
        rows = (_probe(connection, "/models") or {}).get("data")
    return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else None


def _probe(connection: Connection, route: str) -> Json | None:
    try:
        return connection.ask(route)
    except RequestFailed as failure:
        if failure.status is None or failure.passing:
            raise
        return None
