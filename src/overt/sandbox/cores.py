"""How many programs this process can usefully run at once."""

import math
import os
from pathlib import Path


def usable_cores() -> int:
    """The number of cores that this process may run on, capped by a container's CPU quota."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):  # There is no such file, or the quota is the word "max".
        return cores
