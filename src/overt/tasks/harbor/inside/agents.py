"""Says what an agent can do, and what its options are."""

from typing import Any

from harbor.agents.factory import AgentFactory
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.models.model_api_format import ModelApiFormat
from harbor.models.trial.config import AgentConfig


async def describe_agent(name: str, options: dict[str, Any], model: str) -> dict[str, Any]:
    """Raises for an unknown agent, and for an option that it does not have."""
    if ":" not in name and name not in (names := AgentFactory.registered_names()):
        raise ValueError(f"Harbor has no agent called {name}. It has {', '.join(names)}")
    import litellm  # Every agent of a model needs it, and the others start sooner without it.

    agent = AgentFactory.get_agent_class_from_config(AgentConfig(name=name))
    formats = agent.MODEL_CONNECTION.supported_api_formats if agent.MODEL_CONNECTION else []
    parsed = agent.parse_options(options)
    return {
        "options": parsed.model_dump(mode="json") if parsed else options,
        "is_installed": issubclass(agent, BaseInstalledAgent),
        "takes_endpoint": agent.capabilities.base_url
        and ModelApiFormat.OPENAI_CHAT_COMPLETIONS in formats,
        "listed_context": litellm.model_cost.get(model, {}).get("max_input_tokens"),
    }
