"""Opening a video file."""

from fractions import Fraction
from pathlib import Path

import av
from av.container import InputContainer

# FFmpeg would also open playlists, which name other files, and would draw text files as video.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,asf,flv,ogg,mxf,h264,hevc,yuv4mpegpipe"


def open_file(path: Path) -> InputContainer:
    # An absolute path, because FFmpeg reads "12:30.mp4" as a protocol's name.
    return av.open(
        str(path.absolute()),
        "r",
        container_options={"format_whitelist": _CONTAINERS},
        metadata_errors="replace",
    )


def clock_start_s(container: InputContainer) -> Fraction:
    """A broadcast stream's clock starts anywhere; kept, it would be hours of nothing."""
    video = container.streams.best("video")
    if video is None or not container.format.name.startswith("mpeg"):
        return Fraction(0)
    return (video.start_time or 0) * (video.time_base or Fraction(0))
