"""A script that makes its network namespace refuse each IPv4 network in its arguments."""

import ipaddress
import os
import socket
import struct
import sys

_NEW_ROUTE = 24
_CREATE_AND_CONFIRM = 0x405
_MAIN_TABLE, _STATIC, _PROHIBIT, _DESTINATION = 254, 4, 8, 1


def _refuse(network: ipaddress.IPv4Network) -> None:
    """Add the route, as `ip route add prohibit` does. rtnetlink(7) describes the message."""
    header = (socket.AF_INET, network.prefixlen, 0, 0, _MAIN_TABLE, _STATIC, 0, _PROHIBIT, 0)
    route = struct.pack("=8BIHH4s", *header, 8, _DESTINATION, network.network_address.packed)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        message = struct.pack("=IHHII", 16 + len(route), _NEW_ROUTE, _CREATE_AND_CONFIRM, 0, 0)
        kernel.send(message + route)
        if code := -struct.unpack_from("=i", kernel.recv(4096), 16)[0]:
            sys.exit(f"{network}: {os.strerror(code)}")


if __name__ == "__main__":
    for _network in set(map(ipaddress.IPv4Network, sys.argv[1:])):
        if not _network.is_loopback:
            _refuse(_network)
