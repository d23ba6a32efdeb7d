"""Connects a rootless workspace to other hosts, and to nothing on this machine."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil

from overt.errors import MachineError
from overt.workspaces.keeper import first_process
from overt.workspaces.programs import program
from overt.workspaces.runtimes import firewall
from overt.workspaces.runtimes.launch import output_of

_SUBNET = "192.0.0"
"""The workspace's own network. It is a reserved one, so it hides no real host."""
RESOLVER = f"nameserver {_SUBNET}.3\n"
"""The text of resolv.conf. slirp4netns passes queries on to this machine's name server."""
_NOT_OTHER_HOSTS = ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3")
"""This host, link-local addresses, and multicast and broadcast, which this machine also hears."""
_INTERFACE = "tap0"
_TUN = "/dev/net/tun"


def check() -> str:
    """Raise unless this user can give a workspace a network. Return slirp4netns's version."""
    if not os.access(_TUN, os.R_OK | os.W_OK):
        raise MachineError(
            f"network is on, but this user cannot open {_TUN}",
            f"ask an administrator for `chmod 666 {_TUN}`; give a container `--device {_TUN}`",
        )
    said = output_of([program("slirp4netns"), "--version"], "slirp4netns does not run")
    return said.splitlines()[0].replace(" version", "")


@contextmanager
def connected(ancestor: int) -> Iterator["subprocess.Popen[bytes]"]:
    """Run slirp4netns for the workspace that descends from `ancestor`.

    A filter drops what is not for another host. No command has the capability to change it.
    """
    check()
    pid = str(first_process(ancestor))
    options = ["--configure", "--mtu=65520", f"--cidr={_SUBNET}.0/24", "--disable-host-loopback"]
    with ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        # It says on this socket that it is ready, and ends when Overt's side is closed.
        ready, lifeline = theirs.fileno(), os.dup(theirs.fileno())
        options += [
            "--enable-sandbox",
            "--enable-seccomp",
            f"--ready-fd={ready}",
            f"--exit-fd={lifeline}",
        ]
        try:
            process = subprocess.Popen(
                [program("slirp4netns"), *options, pid, _INTERFACE],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=(ready, lifeline),
                start_new_session=True,
            )
        finally:
            theirs.close()
            os.close(lifeline)
        stack.callback(process.wait)
        stack.callback(process.kill)
        if not ours.recv(1):
            raise MachineError(f"slirp4netns could not connect a workspace (code {process.wait()})")
        enter = [str(program("nsenter")), "-t", pid, "--user", "--net", "--preserve-credentials"]
        script = [sys.executable, "-I", "-S", firewall.__file__, _INTERFACE]
        output_of(
            [*enter, *script, *_NOT_OTHER_HOSTS, *_own_addresses()],
            "cannot keep a workspace from this machine's addresses",
            "ask an administrator to load the kernel's modules sch_ingress and cls_bpf",
        )
        yield process


def _own_addresses() -> set[str]:
    """This machine's IPv4 addresses, with their broadcast ones."""
    return {
        address
        for interface in psutil.net_if_addrs().values()
        for entry in interface
        if entry.family == socket.AF_INET
        for address in (entry.address, entry.broadcast)
        if address
    }
