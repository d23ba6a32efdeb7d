"""With this folder on PYTHONPATH, a process can use only loopback, and notes any other try."""

import os
import sys
from pathlib import Path


def _only_loopback(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto"):
        address = arguments[1]
        if isinstance(address, tuple) and address[0] not in ("127.0.0.1", "::1"):
            with Path(os.environ["STRAY_ADDRESSES"]).open("a") as notes:
                notes.write(f"{event} {address}\n")
            raise OSError(f"{address} is not loopback")


sys.addaudithook(_only_loopback)
