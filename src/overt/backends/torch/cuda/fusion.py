"""Faster forward methods for the modules that most models share with Llama.

transformers' own launch about forty small kernels a layer, which costs a third of a small step.
A module that is not listed here runs its own code.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from overt.backends.torch.cuda import rowwise

Forward: TypeAlias = Callable[..., Any]
Attend: TypeAlias = Callable[[nn.Module, tuple[Tensor, Tensor, Tensor]], Tensor]
Projections: TypeAlias = Callable[[Tensor], Sequence[Tensor]]

FAMILIES = (
    *("Gemma", "Gemma2", "Gemma3", "Granite", "Llama", "Mistral", "Mixtral", "Qwen2", "Qwen3"),
    "Qwen3Moe",
)
"""The prefixes of the classes whose `RMSNorm`, `MLP` and `Attention` are replaced."""

_IS_GELU = {"SiLU": False, "SiLUActivation": False, "GELUTanh": True}


def fused_forwards(model: nn.Module, attend: Attend, *, join: bool) -> dict[nn.Module, Forward]:
    """The replacement for each module that has one. `model` runs as before, until `replaced`.

    Args:
        attend: Attention for a layer's queries, keys and values.
        join: Whether to move the weights of layers with one input into one tensor, for one product.
    """
    forwards: dict[nn.Module, Forward] = {}
    module: Any
    for module in model.modules():
        name = type(module).__name__
        if "forward" in vars(module) or not type(module).__module__.startswith("transformers."):
            continue
        if name.removesuffix("RMSNorm") in FAMILIES:
            forwards[module] = partial(_norm, module, name.startswith("Gemma"))
        elif name.removesuffix("MLP") in FAMILIES and type(module.act_fn).__name__ in _IS_GELU:
            both = _projections([module.gate_proj, module.up_proj], join)
            forwards[module] = partial(_mlp, module, both)
        elif name.removesuffix("Attention") in FAMILIES:
            all_three = _projections([module.q_proj, module.k_proj, module.v_proj], join)
            forwards[module] = partial(_attention, module, all_three, attend)
    return forwards


@contextmanager
def replaced(forwards: Mapping[nn.Module, Forward]) -> Iterator[None]:
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module in forwards:
            vars(module).pop("forward", None)


def _norm(module: Any, gemma: bool, x: Tensor) -> Tensor:
    if not gemma and x.dtype != module.weight.dtype:  # Its result then has the wider type.
        own: Tensor = type(module).forward(module, x)
        return own
    eps = module.eps if gemma else module.variance_epsilon
    return rowwise.rms_norm(x, module.weight, eps, gemma=gemma)


def _mlp(module: Any, both: Projections, x: Tensor) -> Any:
    gates, ups = both(x)
    return module.down_proj(rowwise.gate(gates, ups, gelu=_IS_GELU[type(module.act_fn).__name__]))


def _attention(
    module: Any,
    all_three: Projections,
    attend: Attend,
    hidden_states: Tensor,
    position_embeddings: tuple[Tensor, Tensor],
    *_: Any,
    **__: Any,
) -> tuple[Tensor, None]:
    shape = hidden_states.shape[1], -1, module.head_dim
    queries, keys, values = (states.view(shape) for states in all_three(hidden_states))
    if hasattr(module, "q_norm"):
        queries, keys = module.q_norm(queries), module.k_norm(keys)
    rowwise.rotate(queries, keys, *position_embeddings)
    return module.o_proj(attend(module, (queries, keys, values)).flatten(1)[None]), None


def _projections(layers: Sequence[nn.Linear], join: bool) -> Projections:
    """The outputs of `layers` for one input. Joined layers keep views of one tensor."""
    plain = all(type(layer) is nn.Linear and "forward" not in vars(layer) for layer in layers)
    if not (join and plain and len({layer.bias is None for layer in layers}) == 1):
        return lambda x: [layer(x) for layer in layers]
    widths = [layer.out_features for layer in layers]

    def joined(parts: Sequence[Tensor]) -> Tensor:
        whole = torch.cat([*parts])
        for part, view in zip(parts, whole.split_with_sizes(widths), strict=True):
            part.data = view
        return whole

    weight = joined([layer.weight for layer in layers])
    bias = None if layers[0].bias is None else joined([layer.bias for layer in layers])
    return lambda x: nn.functional.linear(x, weight, bias).split_with_sizes(widths, -1)
