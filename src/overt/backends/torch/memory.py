"""Sizes the batch from the model's shape and the free memory."""

from pathlib import Path
from typing import Any

import psutil
import torch

from overt.backends.engine.runner import BatchLimits

_GIB = 1 << 30
_CGROUP_FILES = (
    ("memory.max", "memory.current"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"),
)


def limits_for(model: Any, batch_size: int | None) -> BatchLimits:
    """The batch limits for `model`. Few rows saturate a CPU, so its KV cache is kept small."""
    devices = {parameter.device for parameter in model.parameters()}
    accelerators = [device for device in devices if device.type not in ("cpu", "meta")]
    token_bytes = _bytes_per_token(model)
    if accelerators:
        kv_bytes = min(map(_free_on, accelerators)) * len(accelerators) * 0.7
        return BatchLimits(batch_size or 512, 256, 4096, int(kv_bytes // token_bytes), 128)
    most = _free_on(torch.device("cpu")) // 2 // token_bytes
    usual = min(most, max(int(_GIB * 0.75) // token_bytes, 12_000))
    return BatchLimits(batch_size or 192, 48, 256, usual, 12, slots_for_conversations=most)


def _bytes_per_token(model: Any) -> int:
    """KV cache bytes per token. If a model needs more, the batch shrinks when memory runs out."""
    config = model.config.get_text_config(decoder=True)
    count = getattr(config, "num_hidden_layers", None) or 32
    # Where layers differ, as in Gemma 4, transformers refuses to give one value for all.
    varied = getattr(config, "is_heterogeneous", False)
    layers = [config.per_layer_config[at] if varied else config for at in range(count)]
    return int(sum(map(_values_per_token, layers)) * model.dtype.itemsize)


def _values_per_token(layer: Any) -> int:
    heads = getattr(layer, "num_attention_heads", None) or 1
    size = getattr(layer, "head_dim", None) or getattr(layer, "hidden_size", 4096) // heads
    sizes = (getattr(layer, name, None) or size for name in ("qk_head_dim", "v_head_dim"))
    return int((getattr(layer, "num_key_value_heads", None) or heads) * sum(sizes))


def _free_on(device: torch.device) -> int:
    if device.type in ("cuda", "xpu"):
        module = torch.get_device_module(device)
        cached = module.memory_reserved(device) - module.memory_allocated(device)
        return int(module.mem_get_info(device)[0] + cached)
    return min(psutil.virtual_memory().available, *_container_room(Path("/sys/fs/cgroup")))


def _container_room(root: Path) -> list[int]:
    """Bytes left under each cgroup limit. Exceeding one kills the process, with no exception."""
    room = [1 << 62]
    for names in _CGROUP_FILES:
        try:
            limit, used = (int((root / name).read_text()) for name in names)
        except (OSError, ValueError):
            continue
        # `used` includes the page cache, which the kernel can reclaim, so it may overstate.
        room.append(max(limit - used, (limit - psutil.Process().memory_info().rss) // 2, 0))
    return room
