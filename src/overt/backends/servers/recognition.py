"""Works out which server is at an address, from routes that generate nothing."""

from contextlib import closing

from overt.backends.servers.connection import Connection, RequestFailed
from overt.backends.servers.dialect import Json, dialect_of
from overt.backends.servers.dialects.openai import DIALECT as GENERIC
from overt.errors import InputError
from overt.settings.loading import SERVERS, LoadSettings


def recognise(base_url: str, settings: LoadSettings) -> str:
    """The backend for the server at `base_url`, by the signs that each dialect declares.

    A server that lists its models and shows no other sign gets the generic OpenAI dialect.
    Only a key that `api_key_env` names is sent, so no server gets a key meant for another.
    """
    with closing(Connection("", settings, GENERIC)) as connection:
        return _by_signs(base_url.partition("?")[0], connection)


def _by_signs(base_url: str, connection: Connection) -> str:
    dialects = [dialect_of(name) for name in SERVERS]
    if named := [d for d in dialects if base_url.rstrip("/").endswith(d.own_routes)]:
        return named[0].name
    if provider := next((d for d in dialects if d.is_own_host(base_url)), None):
        return provider.name
    models = _get(connection, GENERIC.root(base_url) + "/models").get("data")
    probes = [(dialect, probe) for dialect in dialects for probe in dialect.probes]
    if isinstance(models, list):
        owners = [model.get("owned_by") for model in models if isinstance(model, dict)]
        if owner := next((d for d in dialects if d.owned_by and d.owned_by in owners), None):
            return owner.name
    else:
        probes += [(d, probe) for d in dialects for probe in d.weak_probes]
    for dialect, (route, key) in probes:
        if key in _get(connection, dialect.root(base_url) + route):
            return dialect.name
    if not isinstance(models, list):
        raise InputError(
            f"cannot tell which server is at {base_url}: it may want a key, or be no model server",
            f"pass --backend with one of {', '.join(SERVERS)}",
        )
    return GENERIC.name


def _get(connection: Connection, url: str) -> Json:
    """The answer to a GET, or {} if it is refused. Raises if the server is down or overloaded."""
    try:
        return connection.send(url)
    except RequestFailed as failure:
        if failure.status is None or failure.retryable:
            raise
        return {}
