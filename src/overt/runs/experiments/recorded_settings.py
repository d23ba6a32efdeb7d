"""What a new run may take over from a stored record."""

import logging
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from overt.analysis.differences import Setup
from overt.checkpoints.memory_files import IN_MEMORY
from overt.checkpoints.model_files import open_model_files
from overt.config.choosing import Choice
from overt.errors import InputError
from overt.models.spec import ModelSpec, specify
from overt.run_record import ModelRecord
from overt.runs.pipeline.stored_tasks import usable_here
from overt.runs.store.resume import refuse_unknown
from overt.settings.addressing import is_loopback
from overt.settings.groups import declared, in_scope
from overt.settings.layers import LEGACY, Entry, Layer, as_json
from overt.settings.secrets import HIDDEN
from overt.settings.server_args import ServerArgs

log = logging.getLogger(__name__)


def inherited(
    setup: Setup, typed: Mapping[str, Any], dropped: Collection[str] = ()
) -> dict[str, Entry]:
    """The recorded settings that may be set again, with the model pinned to its commit.

    A record may be somebody else's, so it grants no rights and directs no key to a server.
    """
    refuse_unknown(setup.settings)
    known = declared()
    skipped = {*in_scope("permission"), *dropped}
    if typed.get("devices"):
        skipped.add("device")
    entries = {
        name: replace(entry, value=_without_secrets(entry.value, warn=name not in typed))
        for name, entry in usable_here(setup.settings).items()
        if name in known and name not in skipped and entry.source not in ("server", "environment")
        # What the backend chose by itself, such as the device, it may choose afresh.
        if entry.source != "default"
        or (known[name].facts.effect != "none" and not _is_default(name, entry))
    }
    if setup.run.model and setup.run.model.commit and "revision" not in dropped:
        entries["revision"] = Entry(setup.run.model.commit, "file")
    if setup.value("trust_remote_code") and "trust_remote_code" not in {*typed, *dropped}:
        raise InputError(
            "the recorded run executed the code that comes with its model, "
            "which a record alone cannot allow",
            "pass --trust_remote_code if you trust that model",
        )
    if "server_args" in entries and "server_args" not in typed:
        recorded = entries["server_args"].value
        if ServerArgs.of(recorded).may_name_code():
            raise InputError(
                "the recorded run gave its server arguments that may name files or code, "
                "which a record alone cannot allow",
                f"pass --server_args {shlex.quote(recorded)} if you trust them",
            )
    address = entries["base_url"].value if "base_url" in entries else None
    if address and "base_url" not in typed and not is_loopback(address):
        raise InputError(
            f"the recorded run used the server at {address}, "
            "and a record alone cannot send your key there",
            f"pass --base_url {address} if you trust that server",
        )
    return entries


def specify_again(
    recorded: ModelRecord, choice: Choice, layers: Sequence[Layer], token: str | bool | None = None
) -> ModelSpec:
    """Find the recorded model, and refuse it if its files have changed."""
    if recorded.name.endswith(IN_MEMORY):
        raise InputError(
            f"the run's model, {recorded.name}, was never loaded from files",
            "save the model, and name its folder as the model",
        )
    spec = specify(recorded.name, choice, layers, token)
    if recorded.commit and spec.files is None:  # A server's model, whose config was on the Hub.
        files = open_model_files(recorded.name, spec.load.revision, spec.load.subfolder, token)
        return replace(spec, files=files)
    # A folder has no commit to go back to, so all that can be done is to notice a change.
    if recorded.fingerprint and recorded.fingerprint != spec.record().fingerprint:
        raise InputError(
            f"the model's files in {recorded.name} have changed since the run",
            f"restore them, or run them as they are with overt run --model {recorded.name}",
        )
    return spec


def _is_default(name: str, entry: Entry) -> bool:
    """Whether leaving `name` unset gives the recorded value again."""
    same = entry.origin != LEGACY and entry.value == as_json(declared()[name].default)
    # A default `modeltype` is recorded as what `auto` found, and `auto` finds that again.
    return same or name == "modeltype"


def _without_secrets(value: Any, warn: bool) -> Any:
    """Drop the keys whose values were hidden. A text or a list is of no use with a gap in it."""
    if not isinstance(value, dict):
        return value
    hidden = [k for k, item in value.items() if not isinstance(item, dict) and HIDDEN in str(item)]
    if hidden and warn:
        log.warning("%s is never stored, so this run goes without it", ", ".join(hidden))
    return {key: _without_secrets(item, warn) for key, item in value.items() if key not in hidden}
