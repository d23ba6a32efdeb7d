"""The command that starts vLLM."""

from overt.backends.launch import engines
from overt.backends.launch.command import ADAPTER, HOST, OWN_ADDRESS, Command, Launch
from overt.backends.launch.parsers import TOOL_PARSER, choose_parsers
from overt.backends.servers.dialect import dialect_of
from overt.checkpoints.model_files import ModelFiles

FIXES = {
    **engines.SHARED_FIXES,
    "--uds --root-path --headless --grpc": OWN_ADDRESS,
    "--generation-config --override-generation-config": "pass the settings, such as --top_p",
    "--logprobs-mode": "remove it; Overt's log-probabilities come from the raw logits",
    "--lora-modules": "pass --peft_model",
    "--device-ids": "pass --devices",
}

_SWITCH = "VLLM_BATCH_INVARIANT"
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


def command_for(launch: Launch) -> Command:
    launch.refuse_flags(FIXES, abbreviated=True)
    flags, entries = engines.shared_flags(launch)
    flags += ["--generation-config", "vllm"]  # Leaves the model's own defaults out.
    flags += ["--enable-prompt-tokens-details", "--disable-uvicorn-access-log"]
    flags += engines.split_flags(
        launch,
        launch.count("--pipeline-parallel-size", "-pp"),
        launch.count("--data-parallel-size", "-dp"),
    )
    parsers, parser_flags = choose_parsers(launch)
    flags += parser_flags + (["--enable-auto-tool-choice"] if parsers[TOOL_PARSER].value else [])
    if adapter := launch.files.adapter:
        flags += _adapter_flags(adapter)
    is_invariant = engines.invariance(launch, _SWITCH) is None
    variables = {"VLLM_HOST_IP": HOST, "VLLM_NO_USAGE_STATS": "1"}
    command = Command(
        install="pip install vllm in any environment, and add its bin folder to the PATH",
        arguments=["serve", engines.weights_of(launch), *flags],
        user_arguments=launch.args,
        variables=variables | ({_SWITCH: "1"} if is_invariant else {}),
        dialect=dialect_of("vllm"),
        model=ADAPTER if adapter else launch.name,
        guarded_route="/v1/models",
        entries=entries | parsers,
        is_invariant_mode=is_invariant,
    )
    return engines.completed(command, launch, _SWITCH, ("VLLM_",))


def _adapter_flags(adapter: ModelFiles) -> list[str]:
    folder = engines.adapter_folder(adapter)
    config = adapter.read_json(engines.ADAPTER_CONFIG) or {}
    rank = max([config.get("r") or 0, *(config.get("rank_pattern") or {}).values()])
    most = next((allowed for allowed in _LORA_RANKS if allowed >= rank), rank)
    flags = ["--enable-lora", "--lora-modules", f"{ADAPTER}={folder}", "--max-lora-rank", str(most)]
    return flags + (["--tokenizer", folder] if adapter.has_vocabulary() else [])
