"""Forwards one port of a container to this process, whatever else its network may reach."""

import socket
import sys
from pathlib import Path

from overt.errors import MachineError
from overt.workspaces.programs import program
from overt.workspaces.runtimes.launch import output_of

_BIND = """
import socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
socket.send_fds(socket.socket(fileno=int(sys.argv[2])), [b"-"], [listener.fileno()])
"""


def listen_inside(pid: int, port: int) -> socket.socket:
    """Listen on 127.0.0.1 in the network of the process `pid`. A socket stays where it was made."""
    failure = "cannot forward a port to the container"
    fix = "use a runtime whose containers are this user's own, such as rootless or podman"
    try:
        has_own_users = not Path(f"/proc/{pid}/ns/user").samefile("/proc/self/ns/user")
    except OSError as error:
        raise MachineError(f"{failure}: {error}", fix) from None
    enter = [str(program("nsenter")), "-t", str(pid), "--net", "--preserve-credentials"]
    enter += ["--user"] if has_own_users else []
    ours, theirs = socket.socketpair()
    with ours, theirs:
        script = [sys.executable, "-I", "-S", "-c", _BIND, str(port), str(theirs.fileno())]
        output_of([*enter, *script], failure, fix, pass_fds=[theirs.fileno()])
        _, [listener], _, _ = socket.recv_fds(ours, 1, 1)
    return socket.socket(fileno=listener)
