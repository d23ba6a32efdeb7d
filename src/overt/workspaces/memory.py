"""Tells when the machine's lack of memory has ended a command, which is no fault of the model."""

from pathlib import Path

from overt.errors import MachineError

_KILLED = 128 + 9


def oom_kills() -> int:
    """How many processes the kernel has ended for lack of memory, on the whole machine."""
    return int(
        Path("/proc/vmstat").read_bytes().partition(b"\noom_kill ")[2].partition(b"\n")[0] or 0
    )


def blame_memory(kills_before: int, exit_code: int | None, output: str) -> None:
    """Raise if the kernel has ended a process meanwhile, and bash says that one of ours was."""
    if (exit_code == _KILLED or "Killed" in output) and oom_kills() > kills_before:
        raise MachineError(
            "the machine or its job ran out of memory, and the kernel ended a command",
            "lower --workers, --max_episodes or --memory_mb",
        )
