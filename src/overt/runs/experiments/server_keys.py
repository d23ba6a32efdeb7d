"""Keeps the key of one item of `runs:` from going to another item's server."""

import os
from collections.abc import Sequence
from urllib.parse import urlsplit

from overt.backends.servers.dialect import dialect_of
from overt.errors import ConfigError, some_of
from overt.runs.experiments.grid_cell import GivenValue, GridCell
from overt.settings.addressing import is_loopback
from overt.settings.loading import SERVERS
from overt.settings.secrets import secrets_in


def refuse_shared_keys(cells: Sequence[GridCell]) -> None:
    """Refuse a key that could reach a server it was not written for. No server is asked."""
    served = {cell: host for cell in cells if cell.name and (host := _host(cell.get("base_url")))}
    reached: dict[tuple[str, GivenValue], set[str]] = {}
    for cell, host in served.items():
        for part in cell.sections:
            beside = part.values.get("base_url")
            for name, value in part.values.items():
                if value is cell.values[name] and _is_credential(name, value):
                    hosts = reached.setdefault((name, value), set())
                    hosts.update(filter(None, [host, _host(beside.used) if beside else ""]))
    for (name, _), hosts in reached.items():
        if len(hosts) > 1:
            raise ConfigError(
                f"one {name} would go to {len(hosts)} servers: {some_of(sorted(hosts), 4)}",
                f"set {name} only in items of runs:, each beside its base_url",
            )
    for cell, host in served.items() if len(set(served.values())) > 1 else ():
        if variable := _usual_key_away_from_home(cell):
            raise ConfigError(
                f"the run {cell.name} names no api_key_env, so its backend would send {variable} "
                f"to {host}, though that may be another run's key",
                "set api_key_env in that run; if its server needs no key, leave out backend",
            )


def _host(address: str | None) -> str:
    """The host and port, without a password. Empty for what the check will refuse as no address."""
    try:
        return urlsplit(address or "").netloc.rpartition("@")[2].lower()
    except ValueError:
        return ""


def _is_credential(name: str, value: GivenValue) -> bool:
    if name == "extra_body":
        return bool(secrets_in(value.used))
    return name in ("api_key_env", "extra_headers") and bool(value.used)


def _usual_key_away_from_home(cell: GridCell) -> str | None:
    """The variable that a named backend would read by itself, for a host that is not its own."""
    if cell.get("api_key_env") or cell.get("backend") not in SERVERS:
        return None
    dialect, address = dialect_of(cell.get("backend")), cell.get("base_url")
    at_home = dialect.is_own_host(address) if dialect.own_host else is_loopback(address)
    return dialect.key_env if os.environ.get(dialect.key_env, "").strip() and not at_home else None
