"""The server's certificates, which can be replaced while it runs."""

import ssl
from typing import Any

import grpc

from sfumato.pipeline.errors import InputError
from sfumato.server.settings import Settings
from sfumato.web.hosts import note_tls_name


class Certificates:
    """Each new connection gets the files that were loaded last.

    Attributes:
        context: For HTTP.
    """

    def __init__(self, settings: Settings) -> None:
        self._mutual = settings.tls_client_ca is not None
        self.context = _Replaceable(ssl.PROTOCOL_TLS_SERVER)
        self.load(settings)

    def load(self, settings: Settings) -> None:
        cert, key, authority = settings.tls_cert, settings.tls_key, settings.tls_client_ca
        assert cert is not None and key is not None
        pair = key.read_bytes(), cert.read_bytes()
        roots = authority.read_bytes() if authority else None
        # This checks them for gRPC too, which reports any fault as a failure to bind the port.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        problem = f"{cert} and {key} are not a PEM certificate and its unencrypted key"
        try:
            context.load_cert_chain(cert, key, password="")
            if authority:
                problem = f"{authority} holds no PEM certificate"
                context.load_verify_locations(authority)
                context.verify_mode = ssl.CERT_REQUIRED
        except ssl.SSLError:
            raise InputError(problem) from None
        context.sni_callback = note_tls_name
        self.context.latest = context
        self._fresh = [grpc.ssl_server_certificate_configuration([pair], roots)]

    def credentials(self) -> grpc.ServerCredentials:
        def fetch() -> grpc.ServerCertificateConfiguration | None:
            return self._fresh.pop() if self._fresh else None

        return grpc.dynamic_ssl_server_credentials(self._fresh.pop(), fetch, self._mutual)


class _Replaceable(ssl.SSLContext):
    """A context cannot forget its roots or its sessions, so each load makes a new one."""

    latest: ssl.SSLContext

    def wrap_bio(self, *arguments: Any, **named: Any) -> ssl.SSLObject:
        return self.latest.wrap_bio(*arguments, **named)
