"""Captures a step's kernels in a CUDA graph, so that one launch replaces hundreds."""

import gc
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class HostWatch(TorchDispatchMode):
    """Notes whether this thread runs an operation that involves the host, which no graph can hold.

    That must be known beforehand: a failed capture can break torch's allocator and its generator.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.needs_host = False

    def __torch_dispatch__(
        self,
        func: Any,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        inputs = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        outputs = [x for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
        sized_by_values = torch.Tag.dynamic_output_shape in func.tags
        # Arithmetic takes a single number of the host as an argument, without a copy.
        numbers = torch.Tag.pointwise in func.tags
        if func in (torch.ops.aten.index.Tensor, torch.ops.aten.index_put_.default):
            masked = any(index is not None and index.dtype == torch.bool for index in args[1])
            # torch turns `x[mask] = 0` into `masked_fill_`, which is such arithmetic.
            numbers = masked and len(inputs) == 3 and inputs[2].is_cpu and not inputs[2].ndim
            sized_by_values = masked and not numbers
        devices = {x.device for x in inputs + outputs if x.ndim or not numbers}
        reads_value = torch.Tag.data_dependent_output in func.tags
        # This is `torch.tensor(values, device=...)`, whose copy no mode sees.
        uploads = func is torch.ops.aten.lift_fresh.default and not result.is_cpu
        self.needs_host |= sized_by_values or reads_value or uploads or len(devices) > 1
        return result


class Graphs:
    """One graph for each key. All share their working memory, so only one may run at a time.

    A graph repeats its kernels on the same addresses. Its function must read and write only
    tensors that outlive it, and must change nothing by running twice.
    """

    def __init__(self, device: torch.device) -> None:
        self._replays: dict[Hashable, Callable[[], None]] = {}
        self._cuda: Any = torch.cuda if device.type == "cuda" else None
        if self._cuda:
            self._stream, self._pool = self._cuda.Stream(device), self._cuda.graph_pool_handle()

    def run(self, key: Hashable, function: Callable[[], None]) -> None:
        """Replay the graph of `key`, which is captured from `function` the first time."""
        if key not in self._replays:
            # On a CPU the first function stands in for its graph: later arguments are unseen too.
            self._replays[key] = self._captured(function) if self._cuda else function
        self._replays[key]()

    def _captured(self, function: Callable[[], None]) -> Callable[[], None]:
        cuda, collecting = self._cuda, gc.isenabled()
        graph = cuda.CUDAGraph()
        self._stream.wait_stream(cuda.current_stream())
        try:
            # The stream's context also puts the caller's stream back after a failed capture.
            with cuda.stream(self._stream):
                function()  # Compiles the kernels, and gives cuBLAS its workspace for this stream.
                gc.disable()  # Collecting another model's graphs would end the capture.
                with cuda.graph(graph, self._pool, self._stream, "thread_local"):
                    function()
        except BaseException:
            # Dropping the failed graph may free cuBLAS's workspace, which the others point to.
            # torch also refuses a pool that has lost its last graph.
            self._replays, self._pool = {}, cuda.graph_pool_handle()
            raise
        finally:
            cuda.current_stream().wait_stream(self._stream)
            if collecting:
                gc.enable()
        replay: Callable[[], None] = graph.replay
        return replay
