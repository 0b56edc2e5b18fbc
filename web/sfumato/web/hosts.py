"""Host names and addresses. It needs no aiohttp, which is slow to import."""

import ipaddress
import ssl


def is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback if is_address(host) else host == "localhost"


def plain_name(host: str) -> str:
    """A Host header's name or address, without its port, in one spelling."""
    name, _, port = host.rpartition(":")
    return (name if name and port.isdecimal() else host).strip("[]").lower().rstrip(".")


def note_tls_name(connection: ssl.SSLObject | ssl.SSLSocket, name: str | None, _: object) -> None:
    """An SNI callback, which keeps the name for which the caller checks our certificate."""
    vars(connection)["name_asked_for"] = name and plain_name(name)


def tls_name(connection: ssl.SSLObject | None) -> str | None:
    return getattr(connection, "name_asked_for", None)
