"""How FFmpeg may reach a URL: directly, and over TLS only to a host that proves its name."""

import errno
import os
import socket
import ssl
import threading
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

_TLS_PORTS = {"https": 443, "rtmps": 443, "rtsps": 322}
_HANDSHAKE_S = 2.0
_ENVIRONMENT = threading.Lock()


class CertificateError(OSError):
    """A host's certificate is not one that `Trust` accepts."""

    def __init__(self, cause: ssl.SSLCertVerificationError) -> None:
        reason = cause.verify_message.rstrip(".")
        super().__init__(errno.EACCES, f"its certificate is refused ({reason})")


@dataclass(frozen=True)
class Trust:
    """Which certificates to accept from a camera or a media server.

    Attributes:
        ca: A PEM file of the authorities to trust. `None` trusts the system's.
        insecure: Accept any certificate.
    """

    ca: str | Path | None = None
    insecure: bool = False

    def context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca)
        except OSError:
            raise OSError(errno.EINVAL, f"no PEM certificate can be read from {self.ca}") from None
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which FFmpeg is not
        return context


def link_options(trust: Trust) -> dict[str, str]:
    """For `av.open`. Left alone, FFmpeg accepts any certificate, and follows `http_proxy`."""
    # Any word but a URL turns the proxy off. An empty one would not reach a playlist's files.
    options = {"http_proxy": "none", "tls_verify": str(int(not trust.insecure))}
    # PyAV's wheels look for the system's authorities where the system that built them had them.
    if ca := trust.ca or ssl.get_default_verify_paths().cafile:
        options["ca_file"] = str(ca)
    return options


def exempt_from_proxy(url: str) -> None:
    """FFmpeg's RTSP does not pass `link_options`' word on proxies to its TLS. Only `no_proxy` does.

    Changing the environment while other threads read it is unsafe, so call this early if you can.
    """
    if url.startswith("rtsps:") and "http_proxy" in os.environ and (place := _tls_place(url)):
        with _ENVIRONMENT:
            hosts = os.environ.get("no_proxy", os.environ.get("NO_PROXY", "")).split(",")
            if place[0] not in hosts:
                os.environ["no_proxy"] = ",".join(filter(None, [*hosts, place[0]]))


def check_certificate(url: str, trust: Trust) -> None:
    """Raises CertificateError if that is why a URL failed. FFmpeg reports a bare I/O error."""
    if trust.insecure or not (place := _tls_place(url)):
        return
    context = trust.context()
    try:
        with socket.create_connection(place, _HANDSHAKE_S) as link:
            context.wrap_socket(link, server_hostname=place[0]).close()
    except ssl.SSLCertVerificationError as error:
        raise CertificateError(error) from None
    except OSError:
        pass


def _tls_place(url: str) -> tuple[str, int] | None:
    try:
        parts = urlsplit(url)
        usual_port = _TLS_PORTS[parts.scheme]
        return parts.hostname or "", parts.port or usual_port
    except (KeyError, ValueError):
        return None
