"""Dask loads this into a local cluster's workers, so that none outlives a killed driver.

Left alone, a worker without a scheduler first finishes its share, and may then hang on to its GPU.
"""

import os
import threading


def dask_setup(worker: object) -> None:
    threading.Thread(target=_exit_with_the_driver, name="overt-driver-watch", daemon=True).start()


def _exit_with_the_driver() -> None:
    # The driver holds the other end of standard input, and never writes to it.
    os.read(0, 1)
    os._exit(1)
