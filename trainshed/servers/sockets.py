"""Listening sockets. Beyond loopback, none opens without a login."""

import ipaddress
import socket

from trainshed.runtime.errors import InputError


def listen(host: str, port: int, option: str, login: str | None) -> socket.socket:
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        raise InputError(f"--host: {host!r} is not an IP address") from None
    if (login is not None or not address.is_loopback) and not all((login or "").partition(":")):
        raise InputError("to serve beyond loopback, set TRAINSHED_LOGIN to user:password")
    try:
        listener = socket.create_server(
            (str(address), port), family=socket.AF_INET6 if address.version == 6 else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host} port {port} ({error}); choose another with {option}") from None
    # Connections inherit it. asyncio sets it only on sockets of its own, and without it a reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback
