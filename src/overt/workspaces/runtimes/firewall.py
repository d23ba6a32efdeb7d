"""A script that makes an interface drop what is sent to certain IPv4 networks, and all of IPv6.

Its arguments are the interface and the networks. It does what `tc filter add ... egress bpf` does,
as many machines lack tc. Routes would not do: a socket that is bound to an interface skips them.
"""

import ipaddress
import os
import socket
import struct
import sys

# These are from linux/rtnetlink.h, linux/pkt_sched.h, linux/pkt_cls.h and linux/filter.h.
_NEW_QUEUE, _NEW_FILTER, _CREATE_AND_CONFIRM = 36, 44, 0x405
_CLSACT, _CLSACT_HANDLE, _EGRESS = 0xFFFFFFF1, 0xFFFF0000, 0xFFFFFFF3
_KIND, _OPTIONS, _PROGRAM_LENGTH, _PROGRAM, _FLAGS, _DIRECT_ACTION = 1, 2, 4, 5, 8, 1
_LOAD_WORD, _LOAD_HALF, _AND, _IF_EQUAL, _RETURN = 0x20, 0x28, 0x54, 0x15, 0x06
_PASS, _DROP = (_RETURN, 0, 0, 0), (_RETURN, 0, 0, 2)
_ALL_PROTOCOLS, _IPV4, _ARP = 0x0003, 0x0800, 0x0806
_PROTOCOL_AT, _DESTINATION_AT = 12, 30


def _program(networks: list[str]) -> list[tuple[int, int, int, int]]:
    """Each instruction has a code, how many to skip if true and if false, and an operand."""
    steps = [(_LOAD_HALF, 0, 0, _PROTOCOL_AT), (_IF_EQUAL, 0, 1, _ARP), _PASS]
    steps += [(_IF_EQUAL, 1, 0, _IPV4), _DROP]
    for network in map(ipaddress.IPv4Network, networks):
        steps += [(_LOAD_WORD, 0, 0, _DESTINATION_AT), (_AND, 0, 0, int(network.netmask))]
        steps += [(_IF_EQUAL, 0, 1, int(network.network_address)), _DROP]
    return [*steps, _PASS]


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _request(kind: int, body: bytes) -> None:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(struct.pack("=IHHII", 16 + len(body), kind, _CREATE_AND_CONFIRM, 0, 0) + body)
        if code := -struct.unpack_from("=i", kernel.recv(1 << 16), 16)[0]:
            sys.exit(os.strerror(code))


def _install(interface: str, *networks: str) -> None:
    index, steps = socket.if_nametoindex(interface), _program(list(networks))
    queue = struct.pack("=4xiIII", index, _CLSACT_HANDLE, _CLSACT, 0)
    _request(_NEW_QUEUE, queue + _attribute(_KIND, b"clsact\0"))
    options = _attribute(_PROGRAM_LENGTH, struct.pack("=H", len(steps)))
    options += _attribute(_PROGRAM, b"".join(struct.pack("=HBBI", *step) for step in steps))
    options += _attribute(_FLAGS, struct.pack("=I", _DIRECT_ACTION))
    place = struct.pack("=4xiIII", index, 0, _EGRESS, socket.htons(_ALL_PROTOCOLS))
    _request(_NEW_FILTER, place + _attribute(_KIND, b"bpf\0") + _attribute(_OPTIONS, options))


if __name__ == "__main__":
    _install(*sys.argv[1:])
