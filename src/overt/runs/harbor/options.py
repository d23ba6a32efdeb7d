"""Says in Harbor's terms where trials run and which agent works in them, or refuses that."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from overt.errors import ConfigError, MachineError
from overt.run_record import TrialSetup
from overt.settings.agent import TASKS_OWN
from overt.settings.layers import Entry
from overt.settings.secrets import without_secrets
from overt.tasks.environments.pinned import HARBOR
from overt.tasks.harbor.process import (
    VERSION,
    WORKSPACE_ENVIRONMENT,
    Harbor,
    HarborError,
    withheld,
)
from overt.tasks.harbor.task import ListedTask
from overt.workspaces.spec import WorkspaceSpec

KEY_VARIABLE = "OVERT_TRIAL_KEY"
WITHOUT_MODEL = ("oracle", "nop")
OWN_RUNTIMES = ("rootless", "apptainer")
LOCAL_RUNTIMES = (*OWN_RUNTIMES, "docker", "podman")
_SERVED_BY = {"a GPU": "modal", "a TPU": "gke"}
AGENT_OPTIONS = {
    **{name: name for name in ("temperature", "top_p", "reasoning_effort", "base_url")},
    "max_tokens": "max_new_tokens",
    "max_thinking_tokens": "thinking_budget",
    "interleaved_thinking": "keep_reasoning",
    "api_base": "base_url",
    "llm_kwargs": "extra_body",
    "llm_call_kwargs": "extra_body",
    "llm_backend": "backend",
    "use_responses_api": "backend",
}
"""Options of agents that LiteLLM may drop or that would bypass the endpoint, with Overt's own."""
_CONTEXT_OPTIONS = ("context_limit", "context_window")


@dataclass(frozen=True)
class TrialLimits:
    """Where trials run, and the user's limits. None leaves each task its own."""

    runtime: str
    image_cache_gb: float
    default_memory_mb: int
    """That of a workspace whose task names none."""
    network: bool | None
    memory_mb: int | None
    timeout: float | None
    agent_timeout_multiplier: float

    @classmethod
    def of(cls, entries: Mapping[str, Entry]) -> Self:
        return cls(
            runtime=entries["runtime"].value,
            image_cache_gb=entries["image_cache_gb"].value,
            default_memory_mb=entries["memory_mb"].value,
            agent_timeout_multiplier=entries.get("agent_timeout_multiplier", Entry(1.0)).value,
            **{name: entries[name].value if entries[name].active else None for name in TASKS_OWN},
        )

    @property
    def in_workspaces(self) -> bool:
        """Whether Overt lends the environment. Every other runtime is Harbor's."""
        return self.runtime in OWN_RUNTIMES

    @property
    def is_local(self) -> bool:
        return self.runtime in LOCAL_RUNTIMES

    @property
    def config(self) -> dict[str, Any]:
        """The keys that a job's config and a trial's share. What is None keeps its default."""
        named = WORKSPACE_ENVIRONMENT if self.in_workspaces else self.runtime
        multiplier = self.agent_timeout_multiplier
        return {
            "environment": {
                "import_path" if ":" in named else "type": named,
                "override_memory_mb": self.memory_mb,
            },
            "verifier": {"override_timeout_sec": self.timeout},
            "agent_timeout_multiplier": None if multiplier == 1 else multiplier,
        }

    def setup_of(self, task: ListedTask) -> TrialSetup:
        own, network = task.setup, {True: "public", False: "no-network", None: None}[self.network]
        default_memory_mb = self.default_memory_mb if self.in_workspaces else None
        applied = {
            "runtime": self.runtime,
            "network": network or own.network,
            "memory_mb": self.memory_mb or own.memory_mb or default_memory_mb,
            "verifier_seconds": self.timeout or own.verifier_seconds,
            "agent_seconds": own.agent_seconds
            and own.agent_seconds * self.agent_timeout_multiplier,
        }
        return own.model_copy(update=applied)

    def spec(
        self, image: str, digest: str | None, network: bool, memory_mb: int | None
    ) -> WorkspaceSpec:
        network = network if self.network is None else self.network
        memory_mb = memory_mb or self.default_memory_mb
        return WorkspaceSpec(image, digest, self.runtime, network, memory_mb, self.image_cache_gb)

    def why_unserved(self, task: ListedTask) -> str | None:
        """Say why no trial of `task` can run here, and what would help."""
        if names := withheld(task.variables, self.runtime):
            return f"it needs the variable {', '.join(names)}, and no key enters a container"
        if not self.in_workspaces:
            return None
        if task.needs:
            runtime = next(filter(None, map(_SERVED_BY.get, task.needs)), "docker")
            return needing(" and ".join(task.needs), runtime)
        if self.runtime != "rootless" and self.setup_of(task).network == "public":
            return needing("the network", "rootless")
        return None

    def check(self, harbor: Harbor) -> None:
        """Raise unless the runtime is one of Harbor's that works on this machine."""
        if self.network is not None:
            raise ConfigError(
                f"network is set, but under the runtime {self.runtime} each task's own applies",
                "leave out --network, or use the runtime rootless",
            )
        try:
            harbor.ask("check_environment", environment=self.config["environment"]).result()
        except HarborError as error:
            cause, has_extra, extra = error.message.partition("pip install 'harbor[")
            if has_extra:
                install = f"{HARBOR.folder}/bin/uv pip install --python {HARBOR.python}"
                raise MachineError(
                    f"Harbor needs more packages for the runtime {self.runtime}",
                    f"run {install} 'harbor[{extra.partition(']')[0]}]=={VERSION}'",
                ) from None
            raise ConfigError(
                f"Harbor cannot use the runtime {self.runtime}: {cause}", "choose another --runtime"
            ) from None


def needing(what: str, runtime: str = "docker") -> str:
    return f"it needs {what}, which this runtime lacks; --runtime {runtime} would serve"


@dataclass(frozen=True)
class HarborAgent:
    """One of Harbor's agents, with the user's options."""

    name: str
    chosen: Mapping[str, Any]
    options: Mapping[str, Any]
    """All options, with their defaults."""
    is_installed: bool = False
    """Whether it runs inside the container."""
    listed_context: int | None = None
    """The model's context, if LiteLLM's list has a model of its name."""

    @classmethod
    def described(
        cls, harbor: Harbor, name: str, chosen: Mapping[str, Any], model: str, limits: TrialLimits
    ) -> Self:
        """Raises unless the agent can send all of its requests to the endpoint."""
        if own := next((option for option in chosen if option in AGENT_OPTIONS), None):
            raise ConfigError(
                f"agent_kwargs has {own}, but Overt sends the requests, and records how",
                f"remove it, and pass --{AGENT_OPTIONS[own]}",
            )
        if without_secrets(chosen) != chosen:
            raise ConfigError("agent_kwargs holds a key, which must not enter Harbor", "remove it")
        try:
            facts = harbor.ask("describe_agent", name=name, options=chosen, model=model).result()
        except HarborError as error:
            raise ConfigError(error.message, "check --agent and --agent_kwargs") from None
        if name in WITHOUT_MODEL:
            raise ConfigError(
                f"the agent {name} uses no model", "run overt score --references with these --tasks"
            )
        if not facts.pop("takes_endpoint"):
            raise ConfigError(
                f"the agent {name} cannot reach Overt's endpoint: it takes no address for "
                "OpenAI's chat completions",
                "choose another --agent, such as terminus-2 or mini-swe-agent",
            )
        if facts["is_installed"] and not limits.is_local:
            raise ConfigError(
                f"the agent {name} cannot reach Overt's endpoint: it runs inside the container, "
                f"and the runtime {limits.runtime} has none that a port can be forwarded to",
                f"choose --agent terminus-2, or a --runtime among {', '.join(LOCAL_RUNTIMES)}",
            )
        return cls(name, chosen, **facts)

    def told_of(self, context: int | None, budget: int | None) -> dict[str, Any]:
        """The user's options, and those that tell the model's context and `max_new_tokens`."""
        size = context or self.listed_context
        told = {name: size for name in _CONTEXT_OPTIONS if name in self.options} | dict(self.chosen)
        if "model_info" in self.options:
            chosen = self.chosen.get("model_info") or {}
            if not (size or chosen.get("max_input_tokens")):
                raise ConfigError(
                    f"the model's context size is unknown, and {self.name} would assume a million",
                    """pass --agent_kwargs '{"model_info": {"max_input_tokens": TOKENS}}'""",
                )
            # Without a mode, LiteLLM sends some models' requests to another route.
            known = {"max_input_tokens": size, "max_output_tokens": budget, "mode": "chat"}
            told["model_info"] = known | chosen
        return told

    def config(self, options: Mapping[str, Any], model: str, url: str) -> dict[str, Any]:
        return {
            "import_path" if ":" in self.name else "name": self.name,
            "model_name": f"openai/{model}",
            "model_api_format": "openai_chat_completions",
            "base_url": url,
            "model_api_key_name": KEY_VARIABLE,
            "env": {KEY_VARIABLE: f"${{{KEY_VARIABLE}}}"},
            "kwargs": options,
        }
