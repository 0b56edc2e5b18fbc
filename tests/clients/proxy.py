"""An HTTP proxy on loopback that carries every tunnel to one server, and notes what was asked."""

import socket

from tests.clients.relay import Relay

VARIABLES = ("http_proxy", "https_proxy", "grpc_proxy", "HTTP_PROXY", "HTTPS_PROXY")


def beyond_loopback(address):
    """The test's own server, under a name that no client takes for loopback."""
    return address.replace("127.0.0.1", "0.0.0.0")


class Proxy(Relay):
    def __init__(self, target):
        super().__init__(target)
        self.url, self.asked = f"http://{self.address}", []

    @property
    def environment(self):
        """Every variable by which some gRPC takes a proxy, and none that excepts a host."""
        exceptions = dict.fromkeys(("no_proxy", "NO_PROXY", "no_grpc_proxy"), "")
        return dict.fromkeys(VARIABLES, self.url) | exceptions

    def greet(self, near: socket.socket):
        with near.makefile("rb", buffering=0) as lines:
            self.asked.append(lines.readline().split()[1].decode())
            while lines.readline().strip():
                pass
        near.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
