"""What one camera is to do."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from sfumato.clients.requests import Options
from sfumato.media.network import Trust

Note = Callable[[str], None]
"""Takes a line for the camera's log."""


@dataclass(frozen=True, kw_only=True)
class Recording:
    """Video in segments. The oldest go once they pass `keep_s` of age or `keep_bytes` in all."""

    folder: Path
    segment_s: float
    keep_s: float | None = None
    keep_bytes: float | None = None


@dataclass(frozen=True, kw_only=True)
class Plan:
    """
    Attributes:
        live: Drop frames to stay current, instead of holding them until the server can take them.
        unattended: Outlast every fault, even at the start, and append to the report.
        outs: Each is a folder, a video file, a playlist, a URL to publish to, or "-".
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
    buffer_s: float = 30.0
    buffer_bytes: float = 64e6
    source_trust: Trust = field(default_factory=Trust)
    out_trust: Trust = field(default_factory=Trust)
