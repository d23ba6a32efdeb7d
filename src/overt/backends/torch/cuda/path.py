"""Starts the CUDA runner behind its check, and reports what runs. It imports without Triton."""

import gc
import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

import torch

from overt.backends.engine.transformers_calls import summary
from overt.backends.torch.cuda.device import INTERPRETED, working_on
from overt.errors import MachineError
from overt.settings.layers import Entry

if TYPE_CHECKING:
    from overt.backends.torch.cuda.runner import SharedExecutor

KERNELS = "overt 1"
"""Names the kernel set in a run's record. Raise it with any change to the bits of a result."""

_log = logging.getLogger(__name__)

_CHECKED = "checked on this model and card when the weights load"


def first_device(device: str, device_map: object) -> str:
    """The device of the first weights. A `device_map` may name a card as `0` or as `{"": 0}`."""
    first = next(iter(device_map.values()), None) if isinstance(device_map, Mapping) else device_map
    if isinstance(first, int):
        return f"cuda:{first}"
    return str(first) if str(first).startswith("cuda") else device


def is_meant_for(device: str) -> bool:
    """Whether the fast path on `device` is the CUDA runner's. Loading refuses a missing card."""
    if not device.startswith("cuda"):
        return INTERPRETED and device == "cpu"
    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return torch.cuda.is_available() and device in ("cuda", *cards)


def gpu_facts(device: str, running: "CudaPath | None") -> dict[str, Entry]:
    """The card and the kernel set. `running` is None where torch's own kernels run."""
    if not is_meant_for(device):
        return {}
    card = "none" if device == "cpu" else torch.cuda.get_device_name(device)
    return {"gpu": Entry(card), "kernels": Entry(running.kernels if running else "torch")}


def machine_obstacle(device: str) -> str | None:
    """Why the kernels cannot run on `device`, as far as that shows without running them."""
    if torch.version.hip:
        return "a card that is not NVIDIA's"
    if torch.__version__ < "2.10":  # It compares as a version.
        return "a torch older than 2.10"
    if device != "cpu" and torch.cuda.get_device_capability(device) < (8, 0):
        return "a card older than Ampere"
    try:
        import_module("triton")
    except ImportError:
        return "a missing Triton"
    return None


@dataclass(frozen=True)
class ModelTraits:
    """What decides how far the CUDA runner can speed a model up."""

    experts: bool
    quantised: bool
    borrowed: bool
    context: int | None

    @property
    def dense(self) -> bool:
        """Whether no row's result depends on the other rows of its step."""
        return not (self.experts or self.quantised)


class CudaPath:
    """The CUDA runner of one model. Before `start`, it reports what is expected to run."""

    def __init__(self, device: str, precision: str, traits: ModelTraits) -> None:
        self._device, self._traits = device, traits
        self._invariant = precision != "float32" and traits.dense
        self.obstacle = machine_obstacle(device)
        """Why the runner cannot run, if it cannot."""
        self.checked = Entry(True, note=_CHECKED) if self._invariant else None
        """The fact `batch_invariant`, where it rests on the check."""
        self.shared: SharedExecutor | None = None
        self.plain = False
        """Whether it runs without graphs and fused layers, because it failed with them."""

    @property
    def kernels(self) -> str:
        """The kernel set. Fused layers round less often, so they give other bits."""
        marks = ", unfused" * self.plain + ", interpreted" * INTERPRETED
        return f"{KERNELS}, Triton {import_module('triton').__version__}{marks}"

    def start(self, model: Any, lock: AbstractContextManager[Any]) -> None:
        """Set `shared`, or else `obstacle`. Anything short of full speed is announced."""
        self.shared, self.obstacle = None, machine_obstacle(self._device)
        if not self.obstacle and (failure := self._attempt(model, lock, plain=False)):
            _log.warning("the CUDA runner failed (%s); trying without graphs and fusion", failure)
            if failure := self._attempt(model, lock, plain=True):
                self.obstacle = f"a failure of the CUDA runner ({failure})"
        if self.shared:
            report = _log.debug if self._traits.borrowed else _log.info
            report("The KV cache holds %s tokens.", f"{self.shared.slots:,}")
        else:
            _log.warning(
                "the fast GPU kernels are off because of %s. The general path runs: it is many "
                "times slower, and batching can change a text",
                self.obstacle,
            )

    def stop(self) -> None:
        """Give the cache and the graphs back to the card, once no job uses them."""
        if self.shared:
            self.shared.close()
        self.shared = None
        gc.collect()
        torch.cuda.empty_cache()

    def _attempt(self, model: Any, lock: AbstractContextManager[Any], *, plain: bool) -> str | None:
        failure: str | None
        try:
            with working_on(model.device):
                failure = self._build_and_check(model, lock, plain)
        except Exception as error:  # Compilers, drivers and models raise every kind.
            _log.debug("the CUDA runner failed", exc_info=True)
            failure = summary(error)
        if failure:
            try:
                self.stop()
                torch.zeros(1, device=model.device).item()
            except RuntimeError as error:  # After some faults, CUDA refuses all further work.
                raise MachineError(
                    f"the CUDA runner failed and left the card unusable to this process: {failure}",
                    "pass --decoding_path general",
                ) from error
        return failure

    def _build_and_check(
        self, model: Any, lock: AbstractContextManager[Any], plain: bool
    ) -> str | None:
        from overt.backends.torch.cuda import check, executor, runner

        prompt, owned = check.check_prompt(model, self._traits.context), not self._traits.borrowed
        own = check.own_logits(model, prompt)
        graphs = not plain and self._can_be_captured(model)
        speedups = executor.Speedups(self._invariant, graphs, not plain, owned, self._traits.dense)
        shared = runner.SharedExecutor(executor.Executor(model, speedups), lock)
        if not shared.executor.attends_rightly():
            return "its attention is not torch's"
        with shared.runner() as one:
            ways = check.RunnerCheck(shared, one, prompt)
            if not ways.agrees_with(own, model.dtype):
                return "its logits are not transformers'"
            if not ways.sampler_agrees():
                return "its softmax is not torch's"
            if self._invariant:
                self.checked = _invariance(ways.variance(every_size=owned))
        self.shared, self.plain = shared, plain
        return None

    def _can_be_captured(self, model: Any) -> bool:
        """Whether graphs may be tried. Some kernels wait for the host where no watch sees it.

        torch's grouped product for experts does so except in bfloat16 on Hopper.
        """
        if self._traits.quantised or not self._traits.experts:
            return self._traits.dense
        hopper = model.device.type == "cuda" and torch.cuda.get_device_capability()[0] == 9
        return bool(hopper and model.dtype == torch.bfloat16)


def _invariance(variance: str | None) -> Entry:
    if variance is None:
        return Entry(True, note=_CHECKED)
    note = f"on this card, the logits changed {variance}"
    _log.warning("batching can change a text: %s", note)
    return Entry(False, note=note)
