"""One forward pass through transformers' own modules, with our attention, products and norms."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from overt.backends.torch.continuous.attention import Attention, Forwards, run_model
from overt.backends.torch.continuous.fusion import fused_forwards
from overt.backends.torch.continuous.options import AttentionOptions
from overt.backends.torch.cuda import products, rowwise
from overt.backends.torch.cuda.attention import LayerShape
from overt.backends.torch.cuda.device import exact_products
from overt.backends.torch.cuda.graphs import HostWatch
from overt.backends.torch.cuda.products import Product, ProductShape

States = tuple[Tensor, Tensor, Tensor]


class AttentionLayer(NamedTuple):
    shape: LayerShape
    options: AttentionOptions


class _InvariantSums(TorchFunctionMode):
    """Takes over the torch functions whose order of summation depends on the number of rows.

    It acts on this thread alone. `layer_norm` is left to torch, which gives each row one block.
    """

    def __init__(self, linear: Product) -> None:
        super().__init__()
        self._linear = linear

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.linear and len(args) > 1:
            return self._linear(args[0], args[1], args[2] if len(args) > 2 else kwargs.get("bias"))
        if func is torch.addmm and not kwargs and args[0].ndim == 1:  # GPT-2's layers
            return self._linear(args[1], args[2].T, args[0])
        if func is Tensor.mean or func is torch.mean:
            named = {**dict(zip(("dim", "keepdim"), args[1:], strict=False)), **kwargs}
            if named == {"dim": -1, "keepdim": True}:
                return rowwise.mean(args[0])
        return func(*args, **kwargs)


class ModelForward:
    """Runs `model` on a step's tokens. The model is changed only for the length of a call.

    Args:
        invariant: Whether products and means are ours. If not, they are cuBLAS's and torch's.
        fuse: Whether common modules get faster forward methods.
        join: Whether those may rearrange the weights.
    """

    def __init__(self, model: Any, *, invariant: bool, fuse: bool, join: bool) -> None:
        self._model = model
        self._invariant = invariant
        self.layers: dict[object, AttentionLayer] = {}
        """The attention layers, as a first pass showed them."""
        self.product_shapes: set[ProductShape] = set()
        self._fused: Forwards = {}
        nothing = torch.zeros(16, dtype=torch.int64, device=model.device)
        self(nothing, nothing, nothing, self._note_layer, None)  # May fill caches.
        with HostWatch() as watch:
            self(nothing, nothing, nothing, self._note_layer, None)
        self.needs_host: bool = watch.needs_host
        if fuse:
            options = {layer: noted.options for layer, noted in self.layers.items()}
            self._fused = fused_forwards(model, rowwise, options, join=join)
        self.logits = self(nothing, nothing, nothing, self._note_layer, self._note_product)[:0]
        """No rows of logits: their width and their type."""

    def __call__(
        self,
        tokens: Tensor,
        positions: Tensor,
        wanted: Tensor,
        attention: Attention,
        linear: Product | None = products.linear,
    ) -> Tensor:
        """The logits of the `wanted` tokens. With no `linear`, all sums are torch's."""
        sums = _InvariantSums(linear) if self._invariant and linear else nullcontext()
        with exact_products(), sums:
            return run_model(self._model, tokens, positions, wanted, attention, self._fused)

    def _note_layer(self, layer: object, states: States, options: AttentionOptions) -> Tensor:
        (_, heads, key), (_, key_heads, value) = states[0].shape, states[2].shape
        self.layers[layer] = AttentionLayer(LayerShape(heads, key_heads, key, value), options)
        return states[0].new_zeros(len(states[0]), heads, value)

    def _note_product(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        self.product_shapes.add(ProductShape.of(weight, bias))
        return products.linear(x, weight, bias)
