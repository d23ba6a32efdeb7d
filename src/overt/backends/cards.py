"""Names and counts NVIDIA cards through CUDA's driver, so that no ML framework is needed."""

import ctypes
from collections.abc import Sequence

from overt.errors import InputError

_COMPUTE_CAPABILITY_MAJOR = 75


def spelt_out(devices: Sequence[str]) -> list[str]:
    """Full device names: `1` becomes `cuda:1`, and `all` every GPU that this process can see."""
    if list(devices) != ["all"]:
        return [f"cuda:{name}" if name.isdecimal() else name for name in devices]
    if count := _cuda_devices():
        return [f"cuda:{index}" for index in range(count)]
    raise InputError(
        "devices is all, but CUDA finds no GPU",
        "check CUDA_VISIBLE_DEVICES, or name the devices, as in --devices cpu,cpu",
    )


def compute_capability(card: int) -> int:
    """The major version of a visible card, or 0 if there is no such card."""
    return _ask_driver("cuDeviceGetAttribute", _COMPUTE_CAPABILITY_MAJOR, card)


def _cuda_devices() -> int:
    return _ask_driver("cuDeviceGetCount")


def _ask_driver(function: str, *arguments: int) -> int:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    answer = ctypes.c_int()
    failed = cuda.cuInit(0) or getattr(cuda, function)(ctypes.pointer(answer), *arguments)
    return 0 if failed else answer.value
