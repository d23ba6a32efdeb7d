"""A PEFT adapter on top of a model."""

import warnings
from typing import Any

import torch

from overt.backends.engine.transformers_calls import reading
from overt.checkpoints.model_files import open_model_files
from overt.errors import InputError, require_extra
from overt.settings.layers import Entry


class Adapter:
    """A PEFT adapter. The constructor reads its config, and `apply` reads its weights."""

    def __init__(self, name: str, token: str | bool | None) -> None:
        require_extra("peft", "peft")
        from peft import PeftConfig

        self._files = open_model_files(name, token=token)
        if self._files.find("adapter_config.json") is None:
            raise InputError(
                f"{name} holds no adapter_config.json, so it is not a PEFT adapter",
                "give --peft_model the folder that PEFT's save_pretrained wrote",
            )
        self._location: dict[str, Any] = {"revision": self._files.commit, "token": token}
        with reading(f"the adapter {name}", "check its adapter_config.json"):
            config = PeftConfig.from_pretrained(self._files.name, **self._location)
        self.wraps_model = bool(
            config.is_prompt_learning
            or config.is_adaption_prompt
            or getattr(config, "alora_invocation_tokens", None)
        )
        """Whether it needs PEFT's own `generate`, as prompt tuning does, and cannot be merged."""

    def entries(self) -> dict[str, Entry]:
        """The adapter's commit or fingerprint, which tells it from another of the same name."""
        record = self._files.record()
        facts = {"peft_commit": record.commit, "peft_fingerprint": record.fingerprint}
        return {name: Entry(fact, "model", record.name) for name, fact in facts.items() if fact}

    def apply(self, model: Any) -> Any:
        from peft import PeftModel

        hint = "check that the adapter was trained for this model"
        with reading(f"the adapter {self._files.name}", hint), warnings.catch_warnings():
            # PEFT only warns when it leaves some of an adapter's weights as they were initialised.
            warnings.filterwarnings("error", "Found missing adapter keys")
            adapted = PeftModel.from_pretrained(model, self._files.name, **self._location)
            if self.wraps_model:
                return adapted
            # Merging would round the adapter to the coarse grid of quantised or 16-bit weights.
            coarse = getattr(model, "hf_quantizer", None) or model.dtype != torch.float32
            return adapted.get_base_model() if coarse else adapted.merge_and_unload()
