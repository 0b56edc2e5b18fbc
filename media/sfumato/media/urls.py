"""Opening the URL of a camera."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

import av
from av.container import InputContainer

from sfumato.media import srt
from sfumato.media.hls import opened_playlist
from sfumato.media.network import Trust, check_certificate, exempt_from_proxy, link_options

# FFmpeg has others, but PyAV's wheels lack many, and some would not heed `link_options`.
SCHEMES = (
    "rtsp",
    "rtsps",
    "http",
    "https",
    "rtmp",
    "rtmps",
    "srt",
    "rtp",
    "udp",
    "tcp",
    "tls",
    "ftp",
    "file",
)
TIMEOUT_S = 10.0
_OPTIONS = {
    # Over UDP a lost packet smears the picture, and the detector can miss a smeared face.
    "rtsp_transport": "tcp",
    "allowed_media_types": "video",
    # Frames that FFmpeg reads while it studies the stream reach us late, and all at once.
    "analyzeduration": "500000",
    "fpsprobesize": "0",
}


def check_url(url: str, trust: Trust) -> None:
    """Raises OSError if no attempt to open the URL could succeed. Opens nothing."""
    scheme = url.partition("://")[0]
    if scheme not in SCHEMES:
        raise OSError(errno.EINVAL, f"the URL must begin with one of {', '.join(SCHEMES)}")
    if scheme == "srt":
        srt.check_url(url)
    if trust.ca:
        trust.context()
    exempt_from_proxy(url)


@contextmanager
def opened_url(url: str, trust: Trust) -> Iterator[InputContainer]:
    """Raises FFmpeg's errors, which hold the URL, and OSErrors. Neither's `strerror` holds it."""
    if url.startswith("srt:"):
        with (
            srt.Link(url, TIMEOUT_S) as link,
            _open(link, {"format_whitelist": "mpegts"}) as container,
        ):
            yield container
        return
    options = link_options(trust)
    # FFmpeg would fetch what a playlist names without checking any certificate.
    refuses_playlists = url.startswith("https:") and not trust.insecure
    if refuses_playlists:
        options["format_whitelist"] = ",".join(av.formats_available - {"hls", "dash", "concat"})
    try:
        opening = _open(url, options)
    except av.FFmpegError as error:
        if error.errno == errno.EIO:
            check_certificate(url, trust)
        if not (refuses_playlists and error.errno == errno.EINVAL):
            raise
        opening = opened_playlist(url, trust, _OPTIONS, TIMEOUT_S)  # type: ignore[assignment]
    with opening as container:
        yield container


def _open(url: str | srt.Link, options: dict[str, str]) -> InputContainer:
    options = _OPTIONS | options
    return av.open(
        url, "r", container_options=options, timeout=TIMEOUT_S, metadata_errors="replace"
    )
