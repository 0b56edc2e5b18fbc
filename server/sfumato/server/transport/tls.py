"""The server's certificates, which can be replaced while it runs."""

import ssl

import grpc

from sfumato.pipeline.errors import InputError
from sfumato.server.settings import Settings


class Certificates:
    """Each new connection gets the files that were loaded last."""

    def __init__(self, settings: Settings) -> None:
        self._mutual = settings.tls_client_ca is not None
        self.load(settings)

    def load(self, settings: Settings) -> None:
        cert, key, authority = settings.tls_cert, settings.tls_key, settings.tls_client_ca
        assert cert is not None and key is not None
        pair = key.read_bytes(), cert.read_bytes()
        roots = authority.read_bytes() if authority else None
        # gRPC reports any fault in these files as a failure to bind the port.
        checker = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        problem = f"{cert} and {key} are not a PEM certificate and its unencrypted key"
        try:
            checker.load_cert_chain(cert, key, password="")
            if authority:
                problem = f"{authority} holds no PEM certificate"
                checker.load_verify_locations(authority)
        except ssl.SSLError:
            raise InputError(problem) from None
        self._fresh = [grpc.ssl_server_certificate_configuration([pair], roots)]

    def credentials(self) -> grpc.ServerCredentials:
        def fetch() -> grpc.ServerCertificateConfiguration | None:
            return self._fresh.pop() if self._fresh else None

        return grpc.dynamic_ssl_server_credentials(self._fresh.pop(), fetch, self._mutual)
