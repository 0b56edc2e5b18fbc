"""How FFmpeg may reach a URL: directly, and over TLS only to a host that proves its name."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Trust:
    """Which certificates to accept from a camera or a media server.

    Attributes:
        ca: A PEM file of the authorities to trust. `None` trusts the system's.
        insecure: Accept any certificate.
    """

    ca: str | Path | None = None
    insecure: bool = False
