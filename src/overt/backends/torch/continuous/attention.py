"""The KV cache, and the forward pass in which transformers' models use it."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from transformers import AttentionInterface

from overt.backends.torch.continuous.kernels import Kernel, kernel_for, without_cudnn
from overt.backends.torch.continuous.layout import Layout
from overt.backends.torch.continuous.options import AttentionOptions, read_options

_NAME = "overt_slots"
_FEWEST_SLOTS = 2048
_PADDING_CHECK = "warn_if_padding_and_no_attention_mask"
"""GPT-2 reads its tokens on the host for this warning, which no graph can hold."""


class KVCache:
    """Each layer's keys and values, [slots, key heads, size], growing with the tokens in use."""

    def __init__(self) -> None:
        self._layers: dict[object, tuple[Tensor, Tensor]] = {}
        self._slots = 0

    def reserve(self, needed: int, most: int) -> None:
        if needed > self._slots:
            self._slots = max(min(max(2 * needed, _FEWEST_SLOTS), most), needed + needed // 8)

    def write(
        self, layer: object, slots: Tensor, keys: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Fill `slots`, and return all that the layer holds."""
        held = self._layers.get(layer) or (keys[:0], values[:0])
        if len(held[0]) < self._slots:
            held = self._layers[layer] = self._grown(held[0]), self._grown(held[1])
        return held[0].index_copy_(0, slots, keys), held[1].index_copy_(0, slots, values)

    def _grown(self, old: Tensor) -> Tensor:
        new = old.new_empty((self._slots, *old.shape[1:]))
        new[: len(old)] = old
        return new


class StepAttention:
    """Computes attention for one step. Layers of the same shape and reach share kernels."""

    def __init__(self, kv_cache: KVCache, layout: Layout) -> None:
        self._kv_cache = kv_cache
        self._layout = layout
        self._slots: dict[torch.device, Tensor] = {}
        self._kernels: dict[object, list[tuple[slice, Kernel]]] = {}

    def __call__(
        self, layer: object, states: tuple[Tensor, Tensor, Tensor], options: AttentionOptions
    ) -> Tensor:
        """`states` are the queries, keys and values; all are [tokens, heads, size]."""
        queries, keys, values = states
        device = queries.device
        if device not in self._slots:
            self._slots[device] = torch.from_numpy(self._layout.slots).to(device, torch.int64)
        keys, values = self._kv_cache.write(layer, self._slots[device], keys, values)
        kind = device, options.window, options.chunk, options.cap, queries.shape, keys.shape
        if kind not in self._kernels:
            self._kernels[kind] = [
                (block.tokens, kernel_for(block, queries[block.tokens], keys, options))
                for block in self._layout.blocks(options.window, options.chunk)
            ]
        parts = [kernel(queries[at], keys, values, options) for at, kernel in self._kernels[kind]]
        return torch.cat(parts) if len(parts) > 1 else parts[0]


Attention: TypeAlias = Callable[[object, tuple[Tensor, Tensor, Tensor], AttentionOptions], Tensor]
"""Takes a layer, its queries, keys and values, and its options. See `StepAttention`."""
Forward: TypeAlias = Callable[..., Any]
Forwards: TypeAlias = Mapping[torch.nn.Module, Forward]


class _Route(NamedTuple):
    attention: Attention
    query_scales: dict[object, Tensor]
    """For the layers that scale a query by its position: [tokens, 1, 1]."""


_current: ContextVar[_Route] = ContextVar("attention")


def routed(
    layer: object, states: tuple[Tensor, Tensor, Tensor], options: AttentionOptions
) -> Tensor:
    """Call the attention that `run_model` has put in place."""
    return _current.get().attention(layer, states, options)


def _attend(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, *_: Any, **passed: Any
) -> tuple[Tensor, None]:
    attention, query_scales = _current.get()
    queries, keys, values = (states[0].transpose(0, 1) for states in (query, key, value))
    if module in query_scales:
        queries = (queries * query_scales[module].to(queries.device)).to(queries.dtype)
    options = read_options(module, query.shape[-1], passed)
    return attention(module, (queries, keys, values), options)[None], None


AttentionInterface.register(_NAME, _attend)


def run_model(
    model: Any,
    tokens: Tensor,
    positions: Tensor,
    wanted: Tensor,
    attention: Attention,
    fused: Forwards,
) -> Tensor:
    """The logits of the `wanted` tokens, with our `attention` and the `fused` forward methods.

    `positions` holds the position of each of the step's tokens in its own sequence. The model is
    changed for the length of the call, so no other thread may run it meanwhile.
    """
    config = model.config.get_text_config()
    scales = _query_scales(model, config, positions)
    methods = [(vars(module), "forward", forward) for module, forward in fused.items()]
    methods.append((vars(model.base_model), _PADDING_CHECK, lambda *_: None))
    before, reset = config._attn_implementation, _current.set(_Route(attention, scales))
    try:
        config._attn_implementation = _NAME
        for attributes, name, method in methods:
            attributes[name] = method
        for layer in scales:
            layer.attn_temperature_tuning = False
        with without_cudnn(positions.device):
            logits: Tensor = model(
                input_ids=tokens[None],
                position_ids=positions[None],
                logits_to_keep=wanted,
                use_cache=False,
                return_dict=True,
            ).logits
        return logits[0]
    finally:
        for layer in scales:
            layer.attn_temperature_tuning = True
        for attributes, name, _ in methods:
            attributes.pop(name, None)
        config._attn_implementation = before
        _current.reset(reset)


def _query_scales(model: Any, config: Any, positions: Tensor) -> dict[Any, Tensor]:
    """Llama 4's temperature for the queries of its layers without rotary positions.

    Those layers would take a token's index in the step for its position.
    """
    if not getattr(config, "attn_temperature_tuning", False):
        return {}
    scale = ((positions.float() + 1) / config.floor_scale).floor().log1p() * config.attn_scale + 1
    tuned = (layer for layer in model.modules() if vars(layer).get("attn_temperature_tuning"))
    return {layer: scale[:, None, None] for layer in tuned if not layer.use_rope}
