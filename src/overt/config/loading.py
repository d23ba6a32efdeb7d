"""The settings that decide which model is loaded, and how."""

from typing import Any, Literal

from overt.config.declarations import Range, setting
from overt.config.resolution import Resolution
from overt.config.settings import Settings

_PRECISION_NAMES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


class LoadSettings(Settings):
    """Fixed once a model is loaded."""

    backend: Literal["torch", "jax", "tensorflow", "llamacpp", "vllm", "ollama", "openai"] = (
        setting("torch", "What runs the model")
    )
    revision: str | None = setting(None, "The model's branch, tag or commit on the Hub")
    subfolder: str = setting("", "The folder inside the repository that holds the model")
    precision: Literal["float32", "bfloat16", "float16", "auto", "fp32", "bf16", "fp16"] = setting(
        "float32", "The type of the weights; auto takes the checkpoint's own"
    )
    device: str = setting(
        "auto", "cpu, cuda, cuda:1, mps, ...; auto takes a GPU if there is one", effect="none"
    )
    modeltype: Literal["auto", "causal", "seq2seq"] = setting(
        "auto", "The kind of model; auto reads it from config.json"
    )
    trust_remote_code: bool = setting(False, "Run the Python code that comes with the model")
    automodel_kwargs: dict[str, Any] = setting(
        {},
        "Handed to the model's from_pretrained; a nested object is merged into the model's",
        example={"attn_config": {"attn_impl": "torch"}},
        shape="a JSON object",
    )
    peft_model: str | None = setting(None, "A PEFT adapter to load on top: a folder or a Hub id")
    base_url: str | None = setting(None, "The address of the inference server", effect="none")
    served_model_name: str | None = setting(None, "The model's name on the server, if another")
    api_key_env: str | None = setting(
        None, "The environment variable that holds the server's key", effect="none"
    )
    max_requests: int = setting(
        8, "Most requests in flight to a server", Range(at_least=1), effect="none"
    )

    @classmethod
    def _reconcile(cls, resolution: Resolution) -> None:
        if full_name := _PRECISION_NAMES.get(resolution["precision"]):
            resolution.respell("precision", full_name)
