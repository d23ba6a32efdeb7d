"""A PEFT adapter on top of a model."""

import re
import warnings
from typing import Any

import torch
from safetensors import safe_open

from overt.backends.engine.transformers_calls import reading
from overt.checkpoints.model_files import ModelFiles
from overt.errors import InputError, require_extra

_ADDED_PARTS = re.compile(
    r"^base_model\.model\.|\.(base_layer|modules_to_save|token_adapter)(?=\.)"
)
"""What PEFT adds to the name of a model's weight when it saves the whole weight."""


def needs_wrapper(peft_config: Any) -> bool:
    """Whether an adapter needs PEFT's `generate`, as prompt tuning does, and cannot be merged."""
    return bool(
        peft_config.is_prompt_learning
        or peft_config.is_adaption_prompt
        or getattr(peft_config, "alora_invocation_tokens", None)
    )


class Adapter:
    """A PEFT adapter. The constructor reads its config, and `apply` reads its weights."""

    def __init__(self, files: ModelFiles) -> None:
        require_extra("peft", "peft")
        from peft import PeftConfig

        self._files, name = files, files.name
        if self._files.find("adapter_config.json") is None:
            raise InputError(
                f"{name} holds no adapter_config.json, so it is not a PEFT adapter",
                "give --peft_model the folder that PEFT's save_pretrained wrote",
            )
        self._location: dict[str, Any] = {"revision": self._files.commit, "token": files.token}
        with reading(f"the adapter {name}", "check its adapter_config.json"):
            config = PeftConfig.from_pretrained(self._files.name, **self._location)
        self.wraps_model = needs_wrapper(config)

    def vocabulary_size(self, model: Any) -> int | None:
        """The rows of the embeddings that the adapter holds for `model`, if it holds any."""
        with reading(f"the adapter {self._files.name}", "check its weights"):
            return max(map(len, self._saved_embeddings(model).values()), default=None)

    def _saved_embeddings(self, model: Any) -> dict[str, torch.Tensor]:
        """The whole input and output embeddings among the adapter's weights, by layer."""
        layers = model.get_input_embeddings(), model.get_output_embeddings()
        names = {f"{name}.weight" for name, module in model.named_modules() if module in layers}
        if path := self._files.find("adapter_model.safetensors"):
            with safe_open(path, "pt") as stored:
                keys = {_ADDED_PARTS.sub("", key): key for key in list(stored.keys())}
                return {name: stored.get_tensor(keys[name]) for name in names & keys.keys()}
        path = self._files.find("adapter_model.bin")
        weights = torch.load(path, "cpu", weights_only=True) if path else {}
        return {
            name: w for key, w in weights.items() if (name := _ADDED_PARTS.sub("", key)) in names
        }

    def _fit_embeddings(self, model: Any) -> None:
        """Give `model` embeddings of the shape and the tying that the adapter was trained with."""
        saved = list(self._saved_embeddings(model).values())
        if not saved:
            return
        if len(saved[0]) != len(model.get_input_embeddings().weight):
            head = model.get_output_embeddings()
            if len(saved) == 1 and head.weight is not model.get_input_embeddings().weight:
                raise InputError(
                    f"the adapter {self._files.name} has {len(saved[0])} tokens, but holds only "
                    "one of the model's input and output embeddings",
                    "save it with save_embedding_layers=True",
                )
            # The new rows are random until the adapter's weights replace all rows.
            with torch.random.fork_rng(devices=[]):
                model.resize_token_embeddings(len(saved[0]), mean_resizing=False)
        if not saved[0].equal(saved[-1]):
            _untie(model, model.get_input_embeddings(), model.get_output_embeddings())

    def apply(self, model: Any) -> Any:
        from peft import PeftModel

        hint = "check that the adapter was trained for this model"
        with reading(f"the adapter {self._files.name}", hint), warnings.catch_warnings():
            # PEFT only warns when it leaves some of an adapter's weights as they were initialised.
            warnings.filterwarnings("error", "Found missing adapter keys")
            self._fit_embeddings(model)
            layers = model.get_input_embeddings(), model.get_output_embeddings()
            adapted = PeftModel.from_pretrained(model, self._files.name, **self._location)
            if self.wraps_model:
                return adapted
            # Merging would round the adapter to the coarse grid of quantised or 16-bit weights.
            coarse = getattr(model, "hf_quantizer", None) or model.dtype != torch.float32
            if coarse:
                return adapted.get_base_model()
            # Merging into a weight that two layers share would adapt both.
            if layers != (model.get_input_embeddings(), model.get_output_embeddings()):
                _untie(model, *layers)
            return adapted.merge_and_unload()


def _untie(model: Any, embeddings: Any, head: Any) -> None:
    """Give the output layer its own copy of a weight that it shares with the embeddings."""
    if head.weight is embeddings.weight:
        head.weight = torch.nn.Parameter(head.weight.detach().clone())
        model.config.tie_word_embeddings = False
