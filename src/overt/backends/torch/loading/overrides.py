"""Checks `automodel_kwargs` before any weight loads, and merges them into the model's config."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from transformers import PreTrainedConfig, PreTrainedModel
from transformers.modeling_rope_utils import RopeParameters

from overt.errors import did_you_mean, suggestions
from overt.settings.base import declarations
from overt.settings.generation import GenerationSettings
from overt.settings.layers import show
from overt.settings.loading import LoadSettings
from overt.settings.resolution import Fault, raise_faults

# from_pretrained takes these without naming them in its signature.
_UNNAMED_ARGUMENTS = (
    *("attn_implementation", "experts_implementation", "dtype", "torch_dtype", "variant"),
    *("device_map", "max_memory", "offload_folder", "offload_buffers", "low_cpu_mem_usage"),
    *("quantization_config", "load_in_8bit", "load_in_4bit", "gguf_file", "key_mapping"),
    *("use_kernels", "kernel_config", "tp_plan", "tp_size", "code_revision", "proxies"),
)
_OWN_FLAGS = ("revision", "subfolder", "trust_remote_code", "generation_config")
_NOT_ARGUMENTS = ("pretrained_model_name_or_path", "model_args", "config", "kwargs")
_ROPE_KEYS = {*RopeParameters.__annotations__, "type", "mscale", "mscale_all_dim", "truncate"}


def split_overrides(
    settings: LoadSettings, config: PreTrainedConfig
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split `automodel_kwargs` into arguments of `from_pretrained` and keys of the model's config.

    A nested object is merged into the model's own. Raises for any key that transformers would drop,
    or that has a setting of its own.
    """
    named = inspect.signature(PreTrainedModel.from_pretrained).parameters
    arguments = {*named, *_UNNAMED_ARGUMENTS} - set(_NOT_ARGUMENTS)
    for_loader, for_config, wrong = {}, {}, []
    for key, value in settings.automodel_kwargs.items():
        if key in _OWN_FLAGS or key in declarations(GenerationSettings):
            wrong.append((f"{key} has a setting of its own", f"pass --{key} instead"))
        elif key in arguments:
            for_loader[key] = value
        elif _is_config_key(config, key):
            for_config[key] = _merged(key, getattr(config, key), value, wrong)
        else:
            wrong.append(_unknown(key, key, {*arguments, *config.to_dict()}))
    set_by = settings.explain()["automodel_kwargs"].origin or "an argument"
    raise_faults([Fault(f"automodel_kwargs: {what}", set_by, fix) for what, fix in wrong])
    return for_loader, for_config


def _is_config_key(config: PreTrainedConfig, key: str) -> bool:
    return not key.startswith("_") and not callable(getattr(config, key, callable))


def _unknown(path: str, key: str, known: Iterable[str]) -> tuple[str, str]:
    fix = did_you_mean(suggestions(key, known))
    fix = fix or "remove it; the model's config.json lists its keys"
    return f"neither the model's config nor its loader has the key {path}", fix


def _merged(path: str, own: Any, override: Any, wrong: list[tuple[str, str]]) -> Any:
    """Merge `override` into the model's `own` value. Append each error and its fix to `wrong`."""
    if isinstance(own, PreTrainedConfig):
        own = own.to_dict()
    if own is not None and override is not None and _kind(own) != _kind(override):
        what = f"{path} is {show(override)}, but the model's own value is {show(own)}"
        wrong.append((what, "give a value of the same kind"))
    if not (own and isinstance(own, Mapping) and isinstance(override, Mapping)):
        return override
    known = {*map(str, own), *(_ROPE_KEYS if "rope" in path else ())}
    wrong += [_unknown(f"{path}.{k}", str(k), known) for k in override if str(k) not in known]
    new = {k: _merged(f"{path}.{k}", own.get(k), item, wrong) for k, item in override.items()}
    if "rope" in path and "type" in new:  # The older spelling loses to an inherited rope_type.
        new.setdefault("rope_type", new["type"])
    return {**own, **new}


def _kind(value: Any) -> str:
    """A rough type to compare, since many keys take either a number or a list, for example."""
    if isinstance(value, Mapping):
        return "object"
    return "text" if isinstance(value, str) else "other"
