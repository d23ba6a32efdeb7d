"""Chooses the device and the precision from the settings and `automodel_kwargs`."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from overt.backends.engine.transformers_calls import reading
from overt.checkpoints.model_files import ModelFiles
from overt.checkpoints.weight_files import chosen_precision
from overt.errors import ConfigError, InputError
from overt.settings.layers import Entry, show
from overt.settings.loading import DTYPE_KEYS, LoadSettings

_SHORTHANDS = ("load_in_8bit", "load_in_4bit")


def place(
    settings: LoadSettings, kwargs: Mapping[str, Any], files: ModelFiles, config: Mapping[str, Any]
) -> tuple[dict[str, Entry], dict[str, Any]]:
    """The entries for `precision` and `device`, and the arguments for `from_pretrained`.

    `kwargs` are the user's arguments for the loader. `config` is the checkpoint's.
    """
    device, asked = _device(settings, kwargs), settings.explain()["precision"]
    precision = chosen_precision(asked, files, config, on_cpu=device.value == "cpu")
    arguments = {k: v for k, v in kwargs.items() if k not in (*DTYPE_KEYS, *_SHORTHANDS)}
    arguments["dtype"] = getattr(torch, precision.value)
    if kwargs.get("device_map") is None and device.value != "cpu":
        arguments["device_map"] = device.value
    if isinstance(limits := kwargs.get("max_memory"), Mapping):  # JSON has no numbers as keys.
        arguments["max_memory"] = {int(k) if str(k).isdigit() else k: v for k, v in limits.items()}
    if quantization := _quantization(kwargs):
        arguments["quantization_config"] = quantization
    return {"precision": precision, "device": device}, arguments


def _device(settings: LoadSettings, kwargs: Mapping[str, Any]) -> Entry:
    entry, present = settings.explain()["device"], _accelerator()
    if (spread := kwargs.get("device_map")) is not None:
        if settings.device not in ("auto", spread):
            raise ConfigError(
                f"automodel_kwargs sets device_map, but device is {settings.device}",
                "remove one of them",
            )
        automatic = spread in ("auto", "balanced", "balanced_low_0", "sequential")
        name = (present or "cpu") if automatic else spread
        value = name if isinstance(name, str) else show(name)
        return replace(entry, value=value, note="device_map in automodel_kwargs")
    if settings.device == "auto":
        return replace(entry, value=present or "cpu")
    _check_device(settings.device, present)
    return entry


def _accelerator() -> str | None:
    device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    return device.type if device else None


def _check_device(name: str, present: str | None) -> None:
    count = torch.accelerator.device_count() if present else 0
    known = ["cpu", *(f"{present}:{index}" for index in range(count))]
    if name not in (*known, present):
        raise InputError(
            f"device is {show(name)}, but torch {torch.__version__} finds only {', '.join(known)}",
            f"pass --device {known[-1]}, or install a build of torch for that device",
        )


def _quantization(kwargs: Mapping[str, Any]) -> Any:
    """The quantization config. Takes `load_in_8bit` and `load_in_4bit`, unlike transformers 5."""
    short = {key: True for key in _SHORTHANDS if kwargs.get(key)}
    wanted = kwargs.get("quantization_config")
    if short and wanted:
        raise ConfigError(
            f"automodel_kwargs sets both {next(iter(short))} and quantization_config",
            "move the first into the second",
        )
    if not short and not isinstance(wanted, Mapping):
        return wanted
    from transformers.quantizers.auto import AutoHfQuantizer, AutoQuantizationConfig

    hint = "install the package that it names, or correct quantization_config"
    with reading("the quantization in automodel_kwargs", hint):
        config = AutoQuantizationConfig.from_dict(dict(wanted or short))
        AutoHfQuantizer.from_config(config, pre_quantized=False).validate_environment(
            device_map=kwargs.get("device_map"), weights_only=True
        )
    return config


def check_quantised_checkpoint(
    config: Any, name: str, arguments: Mapping[str, Any], on_vllm: str
) -> None:
    """Refuse a quantised checkpoint that this installation cannot run, before it is downloaded."""
    shipped = getattr(config, "quantization_config", None)
    if not shipped or not isinstance(shipped, Mapping):
        return
    from transformers.quantizers.auto import AutoHfQuantizer

    what = f"{name}, which is quantised with {shipped.get('quant_method', 'an unnamed method')}"
    hint = (
        "install what it needs, name the unquantised model, or pass a server's --base_url; "
        f"Overt can start vLLM for it: {on_vllm}"
    )
    with reading(what, hint):
        wanted = AutoHfQuantizer.merge_quantization_configs(
            copy.deepcopy(dict(shipped)), copy.deepcopy(arguments.get("quantization_config"))
        )
        device_map = arguments.get("device_map")
        # `from_pretrained` turns a device's name into such a map before it asks the quantiser.
        AutoHfQuantizer.from_config(wanted, pre_quantized=True).validate_environment(
            device_map={"": device_map} if isinstance(device_map, str) else device_map,
            weights_only=True,
        )
