"""Faster forward methods for the modules that most models share with Llama.

transformers' own run about forty small operations a layer. In a small step, those take a third of
the time on a GPU and half of it on a CPU. A module that is not listed here runs its own code.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor, nn

from overt.backends.torch.continuous.attention import Forward, Forwards, routed
from overt.backends.torch.continuous.cpu_weights import PackedLinear
from overt.backends.torch.continuous.options import AttentionOptions

Projections: TypeAlias = Callable[[Tensor], Sequence[Tensor]]

_LIKE_LLAMA = ("Gemma", "Llama", "Mistral", "Mixtral", "Qwen2", "Qwen3", "Qwen3Moe")
"""The prefixes of the classes whose `DecoderLayer` is replaced."""
FAMILIES = (*_LIKE_LLAMA, "Gemma2", "Gemma3", "Granite")
"""The prefixes of the classes whose `RMSNorm`, `MLP` and `Attention` are replaced."""

_IS_GELU = {"SiLU": False, "SiLUActivation": False, "GELUTanh": True}


class RowOperations(Protocol):
    """A device's fastest code for the parts of a layer that work on one token at a time."""

    def rms_norm(self, x: Tensor, weight: Tensor, eps: float, *, gemma: bool) -> Tensor: ...

    def gate(self, gates: Tensor, ups: Tensor, *, gelu: bool) -> Tensor:
        """`activation(gates) * ups`."""

    def rotate(self, queries: Tensor, keys: Tensor, cos: Tensor, sin: Tensor) -> None:
        """Apply the rotary embedding in place, to states of [tokens, heads, size]."""


def fused_forwards(
    model: nn.Module,
    operations: RowOperations,
    options: Mapping[object, AttentionOptions],
    *,
    join: bool,
) -> Forwards:
    """The replacement for each module that has one. `model` uses them only in `run_model`.

    Args:
        options: Those of each attention layer.
        join: Whether to move the weights of layers with one input into one tensor, for one product.
    """
    forwards: dict[nn.Module, Forward] = {}

    def direct(part: nn.Module) -> Forward:
        """`part` without the cost of calling a module, unless it has hooks for that call to run."""
        if part._forward_hooks or part._forward_pre_hooks:
            return part
        return part.matmul if isinstance(part, PackedLinear) else forwards.pop(part, part)

    def projections(*layers: nn.Linear) -> Projections:
        calls = list(map(direct, layers))
        return (join and _joined(layers)) or (lambda x: [call(x) for call in calls])

    module: Any
    for module in reversed(list(model.modules())):  # A module's parts come before it.
        name = type(module).__name__
        if "forward" in vars(module) or not type(module).__module__.startswith("transformers."):
            continue
        if name.removesuffix("RMSNorm") in FAMILIES:
            forwards[module] = _norm(module, operations, gemma=name.startswith("Gemma"))
        elif name.removesuffix("MLP") in FAMILIES and type(module.act_fn).__name__ in _IS_GELU:
            gate = partial(operations.gate, gelu=_IS_GELU[type(module.act_fn).__name__])
            both = projections(module.gate_proj, module.up_proj)
            forwards[module] = partial(_mlp, both, gate, direct(module.down_proj))
        elif name.removesuffix("Attention") in FAMILIES and module in options:
            all_three = projections(module.q_proj, module.k_proj, module.v_proj)
            norms = [direct(getattr(module, n)) for n in ("q_norm", "k_norm") if hasattr(module, n)]
            attend = partial(routed, module, options=options[module])
            steps = all_three, norms, operations.rotate, attend, direct(module.o_proj)
            forwards[module] = partial(_attention, module.head_dim, *steps)
        elif name.removesuffix("DecoderLayer") in _LIKE_LLAMA and module.self_attn in forwards:
            first = direct(module.input_layernorm), direct(module.self_attn)
            second = direct(module.post_attention_layernorm), direct(module.mlp)
            forwards[module] = partial(_layer, *first, *second)
    return forwards


def _norm(module: Any, operations: RowOperations, *, gemma: bool) -> Forward:
    weight, eps = module.weight, module.eps if gemma else module.variance_epsilon

    def norm(x: Tensor) -> Any:
        if not gemma and x.dtype != weight.dtype:  # Its result then has the wider type.
            return type(module).forward(module, x)
        return operations.rms_norm(x, weight, eps, gemma=gemma)

    return norm


def _mlp(both: Projections, gate: Forward, down: Forward, x: Tensor) -> Any:
    return down(gate(*both(x)))


def _attention(
    head_size: int,
    all_three: Projections,
    norms: Sequence[Forward],
    rotate: Forward,
    attend: Forward,
    out: Forward,
    hidden_states: Tensor,
    position_embeddings: tuple[Tensor, Tensor],
    *_: Any,
    **__: Any,
) -> tuple[Tensor, None]:
    tokens = hidden_states.shape[1]
    queries, keys, values = (part.view(tokens, -1, head_size) for part in all_three(hidden_states))
    if norms:
        queries, keys = norms[0](queries), norms[1](keys)
    rotate(queries, keys, *position_embeddings)
    return out(attend((queries, keys, values)).reshape(1, tokens, -1)), None


def _layer(
    first_norm: Forward,
    attention: Forward,
    second_norm: Forward,
    mlp: Forward,
    hidden_states: Tensor,
    *_: Any,
    position_embeddings: tuple[Tensor, Tensor],
    **__: Any,
) -> Any:
    x = hidden_states + attention(first_norm(hidden_states), position_embeddings)[0]
    return x + mlp(second_norm(x))


def _joined(layers: Sequence[nn.Linear]) -> Projections | None:
    """The outputs of plain `layers` from one product. The layers keep views of one tensor."""
    plain = all(type(layer) is nn.Linear and "forward" not in vars(layer) for layer in layers)
    if not plain or len({layer.bias is None for layer in layers}) > 1:
        return None
    widths = [layer.out_features for layer in layers]

    def joined(parts: Sequence[Tensor]) -> Tensor:
        whole = torch.cat([*parts])
        for part, view in zip(parts, whole.split_with_sizes(widths), strict=True):
            part.data = view
        return whole

    weight = joined([layer.weight for layer in layers])
    bias = None if layers[0].bias is None else joined([layer.bias for layer in layers])
    return lambda x: nn.functional.linear(x, weight, bias).split_with_sizes(widths, -1)
