"""What the commands of vLLM and SGLang share, as both load a checkpoint of transformers."""

import os
import re
import sys
from dataclasses import replace
from math import prod
from pathlib import Path

from overt.backends.cards import compute_capability
from overt.backends.launch.command import HOST, OWN_ADDRESS, PORT, Command, Launch
from overt.checkpoints.architectures import is_hybrid, quantization_of
from overt.checkpoints.model_files import ModelFiles
from overt.checkpoints.weight_files import named_precision
from overt.checkpoints.weight_formats import refuse_other_formats
from overt.errors import ConfigError, InputError
from overt.settings.batching import BATCH_INVARIANT, not_invariant
from overt.settings.layers import Entry
from overt.settings.secrets import without_secrets

SERVER_ENVIRONMENT = "server_environment"
ADAPTER_CONFIG = "adapter_config.json"

SHARED_FIXES = {
    "--host --port --api-key --ssl-keyfile --ssl-certfile": OWN_ADDRESS,
    "--config": "write that file's flags into --server_args, so that the run stores them",
    "--model --model-path": "pass --model",
    "--served-model-name": "pass --served_model_name",
    "--revision": "pass --revision",
    "--dtype": "pass --precision",
    "--trust-remote-code --no-trust-remote-code": "pass --trust_remote_code, or leave it out",
    "--tensor-parallel-size --tp-size -tp": "pass --devices, as in --devices 0,1",
    "--default-chat-template-kwargs": "pass --chat_template_kwargs",
}

_REQUESTS = 256
_INVARIANT_QUANTIZATIONS = (None, "fp8", "awq")
_OLDEST_INVARIANT_CARD = 8
_CHANGES_NO_TEXT = re.compile(
    r"_LOG(GING)?_|CACHE_(ROOT|DIR)|CONFIG_ROOT|TIMEOUT|USAGE_STATS|DO_NOT_TRACK|HOST_IP|_PORT$"
    r"|BASE_PATH|KVCACHE_SPACE|THREADS_BIND|MULTIPROC_METHOD"
)


def shared_flags(launch: Launch) -> tuple[list[str], dict[str, Entry]]:
    """Give the flags that both servers spell alike, with the entries of what they set."""
    files, load = launch.files, launch.load
    refuse_other_formats(files.label(), files.paths(), launch.config)
    precision = _precision(launch)
    flags = ["--host", HOST, "--port", PORT, "--served-model-name", launch.name]
    flags += ["--dtype", precision.value]
    flags += ["--revision", files.commit] if files.commit else []
    flags += ["--trust-remote-code"] if load.trust_remote_code else []
    requests = launch.requests(_REQUESTS, "to keep the server busy")
    entries = {"precision": precision, "max_requests": requests}
    if method := quantization_of(launch.config):
        entries["quantization"] = Entry(method, "model", "quantization_config")
    return flags, entries


def weights_of(launch: Launch) -> str:
    files = launch.files
    if files.commit and files.subfolder:
        raise InputError(
            f"{launch.load.backend} cannot load a subfolder from the Hub",
            "download the model, and name that folder",
        )
    return files.label()


def adapter_folder(adapter: ModelFiles) -> str:
    """Where the adapter is, or will be once it is downloaded at its commit."""
    if path := adapter.find(ADAPTER_CONFIG):
        return str(Path(path).parent)
    raise InputError(
        f"{adapter.label()} is no PEFT adapter: it has no {ADAPTER_CONFIG}", "check --peft_model"
    )


def split_flags(launch: Launch, *others: int | None) -> list[str]:
    """Split each layer over the cards that the `others` kinds of parallelism leave."""
    size, rest = divmod(len(launch.cards), ways := prod(filter(None, others)))
    if rest:
        raise ConfigError(
            f"server_args needs a multiple of {ways} cards, but devices has {len(launch.cards)}",
            "change one of them",
        )
    return ["--tensor-parallel-size", str(size)] if size > 1 else []


def invariance(launch: Launch, switch: str) -> Entry | None:
    """Give `batch_invariant` if that mode cannot be asked for. The variable `switch` overrules."""
    if switch in os.environ:
        is_on = os.environ[switch].lower() in ("1", "true")
        return None if is_on else not_invariant(f"{switch} turns the batch-invariant mode off")
    quantization = launch.args.value("--quantization", "-q") or quantization_of(launch.config)
    cards = [] if launch.on_cpu else launch.cards or [0]
    if is_hybrid(launch.config):
        obstacle = "a model with recurrent layers"
    elif quantization not in _INVARIANT_QUANTIZATIONS:
        obstacle = f"{quantization} weights"
    elif min(map(compute_capability, cards), default=0) < _OLDEST_INVARIANT_CARD:
        obstacle = "a device other than an NVIDIA card from Ampere on"
    else:
        return None
    return not_invariant(f"the batch-invariant mode is not asked for with {obstacle}")


def completed(command: Command, launch: Launch, switch: str, prefixes: tuple[str, ...]) -> Command:
    """Add the batch-invariant mode's fact, and the variables that begin with `prefixes`.

    Many of those have no flag, so they are recorded and not removed.
    """
    inherited = {
        name: value
        for name, value in sorted(os.environ.items())
        if name.startswith(prefixes) and name != command.dialect.key_env
    }
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    defaults = {k: os.environ.get(k, v) for k, v in {**loopback, **command.variables}.items()}
    unprobed = Entry(False, note="the batch-invariant mode is asked for, and not yet probed")
    entries = {**command.entries, BATCH_INVARIANT: invariance(launch, switch) or unprobed}
    if deciding := {k: v for k, v in inherited.items() if not _CHANGES_NO_TEXT.search(k)}:
        entries[SERVER_ENVIRONMENT] = Entry(without_secrets(deciding), "server", "the environment")
    token, hint = launch.files.token, command.start_hint
    if command.is_invariant_mode:
        hint += f"; {switch}=0 in the environment turns the batch-invariant mode off"
    return replace(
        command,
        variables={**launch.card_variables(), **defaults, **inherited},
        private_variables={"HF_TOKEN": token} if isinstance(token, str) and token else {},
        entries=entries,
        start_hint=hint,
    )


def _precision(launch: Launch) -> Entry:
    """Name the type, since both servers would turn a float32 checkpoint into half precision."""
    entry = launch.load.explain()["precision"]
    if entry.value is None and launch.on_cpu:
        return replace(entry, value="float32")
    if entry.value not in (None, "auto"):
        return entry
    if own := named_precision(launch.config):
        return replace(entry, value=own, note="auto: the checkpoint's own")
    return replace(entry, value="auto", note="config.json names none, so the server decides")
