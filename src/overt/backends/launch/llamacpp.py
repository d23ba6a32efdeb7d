"""The command that starts llama.cpp's `llama-server`."""

import os
from dataclasses import replace

from overt.backends.launch.command import HOST, OWN_ADDRESS, PORT, Command, Launch
from overt.backends.launch.parsers import REASONING_PARSER, TOOL_PARSER
from overt.backends.servers.dialect import dialect_of
from overt.checkpoints.tokenizer_loading import templates_in
from overt.errors import ConfigError
from overt.settings.batching import BATCH_INVARIANT, not_invariant
from overt.settings.layers import Entry

FIXES = {
    "--host --port --api-key --api-key-file --api-prefix --ssl-key-file --ssl-cert-file "
    "--reuse-port": OWN_ADDRESS,
    "-m --model -mu --model-url -dr --docker-repo -hf -hfr --hf-repo -hff --hf-file "
    "--models-dir --models-preset": "pass --model",
    "-a --alias": "pass --served_model_name",
    "--lora --lora-scaled": "pass --peft_model",
    "-n --predict --n-predict": "pass --max_new_tokens",
    "-s --seed --samplers --sampler-seq --sampling-seq --temp --temperature --top-k --top-p "
    "--min-p --top-nsigma --top-n-sigma --xtc-probability --xtc-threshold --typical --typical-p "
    "--repeat-last-n --repeat-penalty --presence-penalty --frequency-penalty --dry-multiplier "
    "--adaptive-target --dynatemp-range --mirostat -l --logit-bias --ignore-eos --grammar "
    "--grammar-file -j --json-schema -jf --json-schema-file -r --reverse-prompt -sp --special": (
        "pass the settings, such as --top_p; each request states them all"
    ),
    "--chat-template-kwargs -rea --reasoning --reasoning-budget": "pass --chat_template_kwargs",
    "--context-shift": "remove it; Overt never drops a part of the context",
}

_CONTEXT_FLAGS, _SLOT_FLAGS = ("--ctx-size", "-c"), ("--parallel", "-np")
_SLOT_CONTEXT, _ALL_CONTEXT, _MOST_SLOTS = 32_768, 65_536, 8


def command_for(launch: Launch) -> Command:
    launch.refuse_flags(FIXES)
    flags = ["--model", launch.files.name, "--host", HOST, "--port", PORT, "--alias", launch.name]
    flags += ["--jinja", "--no-context-shift", "--no-webui"]
    requests, slots, slot_flags = _slots(launch)
    if launch.on_cpu or launch.cards:
        launch.refuse_flags({"-dev --device": "remove it, or --device and --devices"})
        flags += ["--device", ",".join(f"CUDA{n}" for n in range(len(launch.cards))) or "none"]
    if adapter := launch.files.adapter:
        flags += ["--lora", adapter.name]
    return Command(
        install="install llama.cpp, and add the folder of its programs to the PATH",
        arguments=[*flags, *slot_flags],
        user_arguments=launch.args,
        variables=launch.card_variables() | _variables("GGML_"),
        removed_variables=list(_variables("LLAMA_").keys() - {"LLAMA_API_KEY", "LLAMA_CACHE"}),
        dialect=dialect_of("llamacpp"),
        model=launch.name,
        guarded_route="/props",
        entries={
            "precision": Entry(None, "server", note="the GGUF file's own"),
            "max_requests": requests,
            "server_slots": slots,
            **_parsers(launch),
            BATCH_INVARIANT: not_invariant("llama.cpp has no batch-invariant mode"),
        },
    )


def _variables(prefix: str) -> dict[str, str]:
    return {name: value for name, value in sorted(os.environ.items()) if name.startswith(prefix)}


def _slots(launch: Launch) -> tuple[Entry, Entry, list[str]]:
    """Give `max_requests`, the slots and their flags.

    The server reserves each slot's whole context, so a longer one means fewer slots. Left alone, it
    would shrink the context to the free memory, and let the slots compete for it.
    """
    trained = launch.config.get("max_position_embeddings") or _SLOT_CONTEXT
    total, chosen = launch.count(*_CONTEXT_FLAGS), launch.count(*_SLOT_FLAGS)
    context = min(trained, _SLOT_CONTEXT) if total is None else trained
    fitting = max(1, min((_ALL_CONTEXT if total is None else total) // context, _MOST_SLOTS))
    requests = launch.requests(chosen or fitting, "one for each slot")
    slots = chosen or requests.value
    if slots > requests.value:
        raise ConfigError(
            f"server_args asks for {slots} slots, but max_requests is {requests.value}",
            "remove one of them",
        )
    flags = [] if chosen else ["--parallel", str(slots)]
    if total is None:
        flags += ["--ctx-size", str(context * slots)]
    else:
        shared = {"-kvu", "--kv-unified"} & launch.args.flags.keys()
        context = min(trained, (total or trained) // (1 if shared else slots))
    note = f"each has a context of {context:,} tokens"
    if context < trained:
        note += f", of the model's {trained:,}; --ctx-size in server_args sets their sum"
    return requests, replace(launch.from_args(slots) if chosen else Entry(slots), note=note), flags


def _parsers(launch: Launch) -> dict[str, Entry]:
    derived = Entry("auto", "server", note="llama.cpp derives it from the chat template")
    has_other = launch.args.value("--chat-template", "--chat-template-file") is not None
    has_tools = has_other or any("tools" in source for _, source in templates_in(launch.files))
    lacking = Entry(None, note="the chat template takes no tools, so they are refused")
    return {REASONING_PARSER: derived, TOOL_PARSER: derived if has_tools else lacking}
