"""The way to a server. Requests carry real faces, so none takes a way that others can read."""

import ipaddress
import re
from typing import TypeAlias

from sfumato.clients.errors import RequestError

ChannelOptions: TypeAlias = tuple[tuple[str, int | str], ...]

# gRPC has two kinds of proxy, and takes either from the environment.
_DIRECT = (("grpc.enable_http_proxy", 0), ("grpc.address_http_proxy_enabled_addresses", ""))


def is_loopback(target: str) -> bool:
    """Whether a gRPC target surely stays on this machine. No name is looked up."""
    if re.fullmatch(r"unix(-abstract)?:(?!\d+$).+", target):
        return True
    addresses = re.sub(r"^(dns:(///)?|ipv[46]:)", "", target)
    return all(map(_is_loopback_address, addresses.split(",")))


def _is_loopback_address(address: str) -> bool:
    host = re.sub(r":\d+$", "", address).removeprefix("[").removesuffix("]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def route_options(
    target: str, *, tls: bool, allow_insecure: bool = False, proxy: str | None = None
) -> ChannelOptions:
    """The channel's proxy options. Raises `RequestError` for a link that must not be opened."""
    if re.match(r"(https?|grpcs?)://", target, re.IGNORECASE):
        raise RequestError("the server must be given as HOST:PORT, not as a URL")
    if is_loopback(target):
        return _DIRECT
    if not (tls or allow_insecure):
        raise RequestError(
            f"{target} is not a loopback address, and without TLS real faces and the token would "
            "travel in clear: use TLS (--tls or --tls-ca), or permit it with --allow-insecure "
            "(allow_insecure in Python and in the agent's file)"
        )
    if proxy is None:
        return () if tls else _DIRECT
    if not re.fullmatch(r"http://[^/\s]+/?", proxy):  # gRPC would ignore it and go direct.
        raise RequestError("a proxy must be given as http://HOST:PORT")
    return (("grpc.http_proxy", proxy),)
