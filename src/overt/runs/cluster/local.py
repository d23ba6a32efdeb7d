"""The cluster that `devices` starts on this machine: one worker process for each device."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from overt.backends.cards import spelt_out
from overt.errors import MachineError
from overt.runs.cluster import exit_with_driver
from overt.runs.cluster.connection import LOOPBACK, Cluster, connect, local_scheduler
from overt.runs.cluster.worker import DEVICE_VARIABLE
from overt.sandbox.cores import usable_cores


@contextmanager
def local_cluster(devices: Sequence[str]) -> Iterator[Cluster]:
    """Start a worker for each device. Each is a new program, so no `__main__` guard is needed."""
    devices = spelt_out(devices)
    with ExitStack() as stack:
        address = stack.enter_context(local_scheduler())
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="overt-cluster-")))
        logs = [scratch / f"worker-{number}.log" for number in range(len(devices))]
        cores = max(usable_cores() // len(devices), 1)
        processes = [
            stack.enter_context(_worker(address, device, cores, log))
            for device, log in zip(devices, logs, strict=True)
        ]
        needed = len(devices)

        def fault() -> MachineError | None:
            ended = [n for n, process in enumerate(processes) if process.poll() is not None]
            if len(devices) - len(ended) >= needed:
                return None
            last_words = logs[ended[-1]].read_text(errors="replace").strip().splitlines()[-3:]
            return MachineError(
                f"the worker for {devices[ended[-1]]} ended with the code "
                f"{processes[ended[-1]].returncode}: {' '.join(last_words)}",
                "if it ran out of memory, lower --batch_size; the same command finishes the run",
            )

        cluster = stack.enter_context(connect(address, fault))
        cluster.workers(at_least=needed)
        needed = 1  # From here on, the others take over a lost worker's share.
        yield cluster


@contextmanager
def _worker(address: str, device: str, cores: int, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    # -P keeps the user's folder, which may hold any module, off the worker's import path.
    command = [sys.executable, "-P", "-m", "distributed.cli.dask_worker", address]
    command += ["--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
    command += ["--nthreads", "1", "--no-nanny", "--local-directory", str(log.parent)]
    # Dask would take the weights for a leak and pause the worker.
    command += ["--memory-limit", "0", "--preload", exit_with_driver.__name__]
    # Left to themselves, JAX and TensorFlow take the memory of the other workers' GPUs too.
    modest = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={"OMP_NUM_THREADS": str(cores), **modest, **os.environ, DEVICE_VARIABLE: device},
            start_new_session=True,
        )
    with process:
        try:
            yield process
        finally:
            process.kill()
