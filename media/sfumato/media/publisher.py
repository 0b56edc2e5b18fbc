"""Sending video to a media server, through a process of its own.

PyAV holds the GIL while it connects and while it closes, so a server that stalls would stop every
thread of the process that talks to it. A process can also be ended at any moment.
"""

import errno
import json
import os
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from queue import SimpleQueue

import av

from sfumato.media import srt
from sfumato.media.core_dumps import forbid_core_dumps
from sfumato.media.network import Trust, check_certificate, link_options

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "srt")
FORMAT = "nut"
TIMEOUT_S = 5
_LONGEST_LAG_S = 2 * TIMEOUT_S
# In the environment, since other users can read a command line.
_ORDER = "SFUMATO_PUBLISH"


class Publisher:
    """Takes the bytes of a stream in `FORMAT`, and never makes its caller wait for the server.

    Faults are OSErrors whose `strerror` holds no part of the URL.
    """

    def __init__(self, url: str, trust: Trust) -> None:
        self._url, self._trust = url, trust
        if url.startswith("srt"):
            srt.check_url(url)
        self._process = _start_sender(url, trust)
        self._chunks: SimpleQueue[bytes | None] = SimpleQueue()
        self._queued_at: deque[float] = deque()
        self._failed = False
        self._feeder = threading.Thread(target=self._feed, daemon=True)
        self._feeder.start()

    def write(self, data: bytes) -> None:
        self._queued_at.append(time.monotonic())
        self._chunks.put(data)

    def check(self) -> None:
        """Raises if the server has failed, or has fallen too far behind."""
        oldest_at = next(iter(self._queued_at.copy()), time.monotonic())
        if self._process.poll() is not None or time.monotonic() > oldest_at + _LONGEST_LAG_S:
            self._end(0)

    def close(self) -> None:
        if not self._failed:
            self._end(_LONGEST_LAG_S)

    def _feed(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            for chunk in iter(self._chunks.get, None):
                pipe.write(chunk)
                pipe.flush()
                self._queued_at.popleft()

    def _end(self, patience_s: float) -> None:
        """Raises, unless the process is given time and sends everything."""
        self._chunks.put(None)
        cause = "it refuses the stream, or has gone"
        try:
            self._process.wait(patience_s)
        except subprocess.TimeoutExpired:
            cause = "it does not take the video fast enough"
            self._process.kill()
        status = self._process.wait()
        self._feeder.join()
        assert self._process.stdout
        with self._process.stdout as said:
            cause = said.read().decode(errors="replace").strip() or cause
        if status or not patience_s:
            self._failed = True
            if cause == os.strerror(errno.EIO):
                check_certificate(self._url, self._trust)
            raise OSError(errno.EIO, cause)


def _start_sender(url: str, trust: Trust) -> subprocess.Popen[bytes]:
    order = url, link_options(trust)
    environment = {name: value for name, value in os.environ.items() if name != "http_proxy"}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment | {_ORDER: json.dumps(order)},
        start_new_session=True,  # or Ctrl-C would cut it short
    )


def _send(url: str, options: dict[str, str]) -> None:
    at_once = {"analyzeduration": "1", "fpsprobesize": "0"}
    source = av.open("pipe:0", "r", FORMAT, container_options=at_once)
    options |= {"flush_packets": "1", "fflags": "+bitexact"}
    link, timeout_us = None, str(TIMEOUT_S * 10**6)
    try:
        if url.startswith("srt"):
            link = srt.Link(url, TIMEOUT_S)
            server = av.open(
                link, "w", "mpegts", container_options=options, buffer_size=srt.MESSAGE_BYTES
            )
        elif url.startswith("rtsp"):
            options |= {"timeout": timeout_us, "rtsp_transport": "tcp"}
            server = av.open(url, "w", "rtsp", container_options=options)
        else:
            server = av.open(
                url, "w", "flv", container_options=options | {"rw_timeout": timeout_us}
            )
        stream = server.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                server.mux(packet)
        server.close()
        if link:
            with link:
                link.drain()
    except (av.FFmpegError, OSError) as error:
        print(error.strerror, flush=True)
        os._exit(1)  # closing would wait for the server again


if __name__ == "__main__":
    forbid_core_dumps()
    _send(*json.loads(os.environ[_ORDER]))
