"""Opening a video file."""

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
