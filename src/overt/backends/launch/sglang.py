"""The command that starts SGLang."""

from overt.backends.launch import engines
from overt.backends.launch.command import ADAPTER, KEY_FILE, OWN_ADDRESS, Command, Launch
from overt.backends.launch.parsers import choose_parsers
from overt.backends.servers.dialect import Ask, ServerInfo, dialect_of
from overt.backends.servers.dialects.sglang import Sglang

FIXES = {
    **engines.SHARED_FIXES,
    "--admin-api-key --fastapi-root-path --grpc-mode": OWN_ADDRESS,
    "--sampling-defaults --preferred-sampling-params": "pass the settings, such as --top_p",
    "--allow-auto-truncate": "remove it; Overt never cuts a prompt",
    "--lora-paths": "pass --peft_model",
    "--device --base-gpu-id --gpu-id-step": "pass --device or --devices",
    "--enable-deterministic-inference": "set SGLANG_ENABLE_DETERMINISTIC_INFERENCE=1 instead",
}

_SWITCH = "SGLANG_ENABLE_DETERMINISTIC_INFERENCE"


class SglangWithAdapter(Sglang):
    """SGLang applies an adapter only under the name `model:adapter`, which it does not list."""

    def inspect(self, model: str, ask: Ask) -> ServerInfo:
        return super().inspect(ADAPTER, ask)


def command_for(launch: Launch) -> Command:
    launch.refuse_flags(FIXES, abbreviated=True)
    flags, entries = engines.shared_flags(launch)
    flags += ["--config", KEY_FILE]  # SGLang reads its key from no variable.
    flags += ["--sampling-defaults", "openai"]  # Leaves the model's own defaults out.
    flags += ["--enable-cache-report", *(["--device", "cpu"] if launch.on_cpu else [])]
    replicas = launch.count("--data-parallel-size", "--dp-size", "--dp")
    flags += engines.split_flags(
        launch,
        launch.count("--pipeline-parallel-size", "--pp-size", "--pp"),
        None if "--enable-dp-attention" in launch.args.flags else replicas,
    )
    parsers, parser_flags = choose_parsers(launch)
    flags += parser_flags
    if adapter := launch.files.adapter:
        folder = engines.adapter_folder(adapter)
        flags += ["--enable-lora", "--lora-paths", f"{ADAPTER}={folder}"]
        flags += ["--tokenizer-path", folder] if adapter.has_vocabulary() else []
    is_invariant = engines.invariance(launch, _SWITCH) is None
    flags += ["--enable-deterministic-inference"] if is_invariant else []
    command = Command(
        install="pip install sglang in any environment, and add its bin folder to the PATH",
        arguments=["serve", "--model-path", engines.weights_of(launch), *flags],
        user_arguments=launch.args,
        variables={},
        dialect=SglangWithAdapter() if adapter else dialect_of("sglang"),
        model=f"{launch.name}:{ADAPTER}" if adapter else launch.name,
        guarded_route="/v1/models",
        entries=entries | parsers,
        is_invariant_mode=is_invariant,
    )
    return engines.completed(command, launch, _SWITCH, ("SGLANG_", "SGL_"))
