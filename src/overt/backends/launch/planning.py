"""Works out a server's command, and what is shown of it, without starting anything."""

from collections.abc import Sequence
from dataclasses import replace

from overt.backends.launch import llamacpp, sglang, vllm
from overt.backends.launch.command import Command, Launch
from overt.checkpoints.gguf_file import GgufFile, no_gguf_error
from overt.checkpoints.model_files import ModelFiles
from overt.errors import InputError
from overt.settings.layers import Entry
from overt.settings.loading import LoadSettings

SERVER_COMMAND = "server_command"

_COMMANDS = {
    "vllm": vllm.command_for,
    "sglang": sglang.command_for,
    "llamacpp": llamacpp.command_for,
}
_RETRIES = 2


def plan_command(
    model: str, files: ModelFiles | None, load: LoadSettings, devices: Sequence[str]
) -> Command:
    """Raises for a model, settings or `server_args` that the server cannot take."""
    if load.backend == "llamacpp" and not isinstance(files, GgufFile):
        raise no_gguf_error(model)
    if files is None:
        raise InputError(
            f"{model} is no folder or Hub id, so Overt cannot start {load.backend} for it",
            "name a folder or owner/model; for a server that is already running, pass --base_url",
        )
    command = _COMMANDS[load.backend](Launch(files, load, devices))
    asked = load.explain()
    entries = {name: asked[name] for name in ("served_model_name", "max_retries")}
    if entries["max_retries"].source == "default":  # So that a server's death shows at once.
        entries["max_retries"] = replace(entries["max_retries"], value=_RETRIES)
    entries |= {**command.entries, **(files.adapter.adapter_entries() if files.adapter else {})}
    entries[SERVER_COMMAND] = Entry(str(command), "server", "started by Overt")
    return replace(command, entries=entries)
