"""Keeps other sites out. A browser lets any page that it shows send requests to a private port."""

import socket
from collections.abc import Iterable

from aiohttp import web
from aiohttp.typedefs import Handler

from sfumato.web.hosts import is_address, is_loopback, plain_name, tls_name

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; form-action 'self'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Server": "sfumato",
    "X-Content-Type-Options": "nosniff",
}


def guard(app: web.Application, listen_host: str, names: Iterable[str], setting: str) -> None:
    """Makes `app` answer 403 to foreign Host names and other sites' pages, and adds the headers.

    Args:
        names: Host names besides IP addresses, localhost, and this machine's own.
        setting: How a user adds to `names`, for the refusal's message.
    """
    own = {"localhost", listen_host, *names}
    if not is_loopback(listen_host):
        own |= {machine := socket.gethostname(), f"{machine}.local"}
    own = set(map(plain_name, own))

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        # Another site can point its name at this port, but can lay no claim to an IP address,
        # and our certificate does not hold its name.
        name = plain_name(request.headers.get("Host", "localhost"))
        certified = name == tls_name(request.get_extra_info("ssl_object"))
        if not (name in own or is_address(name) or certified):
            raise web.HTTPForbidden(text=f"that Host name is not known here: add it to {setting}")
        if _from_another_site(request):
            raise web.HTTPForbidden(text="requests from other sites' pages are refused")
        return await handler(request)

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    app.middlewares.append(check)
    app.on_response_prepare.append(add_headers)


def _from_another_site(request: web.Request) -> bool:
    headers = request.headers
    if "Origin" in headers:
        return headers["Origin"].partition("://")[2].lower() != request.host.lower()
    followed_a_link = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
    return headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not followed_a_link
