"""`network`, between two network namespaces that stand for this machine and for another host."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support.images import image
from tests.support.ordinary_user import as_nobody

pytestmark = pytest.mark.slow

MACHINE, ALIAS, OTHER, LINK_LOCAL = "10.77.0.1", "10.78.0.1", "10.77.0.2", "169.254.77.2"

SERVER = r"""
import select, socket, sys
tcp = socket.create_server(("::", 8000), family=socket.AF_INET6, dualstack_ipv6=True)
abstract = socket.socket(socket.AF_UNIX)
abstract.bind("\0service")
abstract.listen()
udp, dns = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
udp.bind(("", 8000))
dns.bind((sys.argv[1], 53))
print("ready", flush=True)
while sys.stdin not in (ready := select.select([sys.stdin, tcp, abstract, udp, dns], [], [])[0]):
    for server in ready:
        if server is dns:
            query, client = dns.recvfrom(512)
            record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(sys.argv[2])
            dns.sendto(query[:2] + b"\x81\x80\0\1\0\1\0\0\0\0" + query[12:] + record, client)
        else:
            print(udp.recv(99).decode() if server is udp else server.accept() and "connection")
"""

CLIENT = """
import contextlib, socket, sys
for address in sys.argv[1:]:
    for interface in (b"", b"tap0"):
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            with contextlib.suppress(OSError):
                client = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
                client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface)
                client.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
                if kind == socket.SOCK_DGRAM:
                    client.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 8)
                client.settimeout(30 if address.endswith(".test") else 0.1)
                client.connect((address, 8000))
                client.send(address.encode())
with contextlib.suppress(OSError):
    socket.socket(socket.AF_UNIX).connect("\\0service")
"""

BRING_DOWN = """
import fcntl, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16s24x", b"tap0"))
"""

DRIVER = """
import json, sys, overt
with overt.Workspace(sys.argv[1], network=json.loads(sys.argv[2])) as workspace:
    print(json.dumps([workspace.exec(command).output for command in json.loads(sys.argv[3])]))
"""


class Host:
    """A network namespace, with a server that notes whatever reaches it."""

    def __init__(self, stack):
        command = ["unshare", "--net", "--mount", "sh", "-c", 'ip link set lo up; exec "$@"', "sh"]
        command += [sys.executable, "-c", SERVER, "127.0.0.53", OTHER]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.server = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
        assert self.server.stdout.readline() == "ready\n"

    def run(self, *command):
        enter = ["nsenter", f"--target={self.server.pid}", "--net", "--mount"]
        return subprocess.check_output([*enter, *command], text=True)

    def heard(self):
        return set(self.server.communicate()[0].split())


@pytest.fixture
def hosts(tmp_path):
    if os.geteuid():
        pytest.skip("does not apply: only root can join two network namespaces")
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.53\n")
    with ExitStack() as stack:
        machine, other = Host(stack), Host(stack)
        machine.run("mount", "--bind", tmp_path / "resolv.conf", "/etc/resolv.conf")
        machine.run(*f"ip link add wire type veth peer wire netns {other.server.pid}".split())
        for host, addresses in ((machine, [MACHINE, ALIAS]), (other, [OTHER, LINK_LOCAL])):
            for address in addresses:
                host.run(*f"ip address add {address}/24 broadcast + dev wire".split())
            host.run(*["ip", "link", "set", "wire", "up"])
        machine.run(*f"ip route add default via {OTHER}".split())
        machine.run(*["ip", "address", "add", "fd77::1/64", "dev", "wire", "nodad"])
        yield machine, other


@pytest.mark.parametrize(("user", "network"), [("root", True), ("nobody", True), ("root", False)])
def test_only_other_hosts_are_reached(hosts, user, network):
    machine, other = hosts
    ours = [MACHINE, ALIAS, "127.0.0.1", "0.0.0.0", "::1", "fd77::1", f"::ffff:{MACHINE}"]
    ours += ["192.0.0.2", "192.0.0.3", "10.77.0.255", "255.255.255.255", "224.0.0.1"]
    commands = [
        ["python3", "-c", BRING_DOWN],
        ["python3", "-c", CLIENT, *ours, LINK_LOCAL, "other.test"],
    ]
    with ExitStack() as stack:
        prefix = stack.enter_context(as_nobody()) if user == "nobody" else []
        arguments = [image("toy"), json.dumps(network), json.dumps(commands)]
        outputs = json.loads(machine.run(*prefix, sys.executable, "-c", DRIVER, *arguments))
    assert "PermissionError" in outputs[0]
    assert outputs[1] == ""
    assert machine.heard() == set()
    assert other.heard() == ({"connection", "other.test"} if network else set())
