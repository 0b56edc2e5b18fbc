"""What one camera is to do, and where the wall is served."""

import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from sfumato.clients.requests import Options
from sfumato.media.network import Trust

Note = Callable[[str], None]
"""Takes a line for the camera's log."""
# A mode that is not listed is taken to keep the real face.
_MODES_WITH_NEW_FACES = ("identity", "pseudonym", "both")


@dataclass(frozen=True, kw_only=True)
class Recording:
    """Video in segments. The oldest go once they pass `keep_s` of age or `keep_bytes` in all."""

    folder: Path
    segment_s: float
    keep_s: float | None = None
    keep_bytes: float | None = None


@dataclass(frozen=True, kw_only=True)
class Webhook:
    """Where visits are posted. Until they are taken they lie in `spool`, this camera's folder."""

    url: str = field(repr=False)
    secret: str = field(repr=False)
    trust: Trust
    spool: Path
    spool_bytes: float


@dataclass(frozen=True, kw_only=True)
class Wall:
    """The agent's HTTP port. `names` are the Host names that it takes besides the usual ones."""

    host: str
    port: int
    token: str | None = field(repr=False)
    names: tuple[str, ...]
    tls: ssl.SSLContext | None


@dataclass(frozen=True, kw_only=True)
class Plan:
    """
    Attributes:
        live: Drop frames to stay current, instead of holding them until the server can take them.
        unattended: Outlast every fault, even at the start, and append to the report.
        outs: Each is a folder, a video file, a playlist, a URL to publish to, or "-".
        on_wall: A wall shows this camera.
        buffer_s, buffer_bytes: The most that is held in memory for the server.
        source_trust, out_trust: The certificates to accept from the camera, and from `outs`.
    """

    name: str
    source: str = field(repr=False)
    options: Options
    live: bool
    unattended: bool = False
    stream_id: bytes | str = ""
    fps: float | None = None
    duration_s: float | None = None
    outs: tuple[str, ...] = field(default=(), repr=False)
    recording: Recording | None = None
    report: Path | None = None
    visits: Path | None = None
    webhook: Webhook | None = None
    on_wall: bool = False
    buffer_s: float = 30.0
    buffer_bytes: float = 64e6
    source_trust: Trust = field(default_factory=Trust)
    out_trust: Trust = field(default_factory=Trust)

    @property
    def hides_faces(self) -> bool:
        """Whether nothing of a real face shows in what the server sends back."""
        return self.options.mode in _MODES_WITH_NEW_FACES and self.options.strength >= 1

    @property
    def wants_visits(self) -> bool:
        # At high effort a server refines visits in place of frames, which a wall must not cause.
        return bool(self.visits or self.webhook or (self.on_wall and self.options.effort != "high"))
