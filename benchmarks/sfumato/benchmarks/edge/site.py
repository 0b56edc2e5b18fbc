"""A site on loopback: a real media server, and cameras that publish to it."""

import json
import socket
import subprocess
import threading
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Self

import av

_START_S = 30.0


def free_port(kind: socket.SocketKind = socket.SOCK_STREAM) -> int:
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class MediaServer:
    """mediamtx, with RTSP over TCP, RTMP and SRT on loopback, and no other listener.

    With a `password`, only the user "viewer" may read. With `tls`, a certificate and its key, it
    also has RTSPS, RTMPS and HLS over https. SRT is encrypted with any `passphrase`.
    """

    def __init__(
        self,
        folder: Path,
        password: str | None = None,
        tls: tuple[Path, Path] | None = None,
        passphrase: str = "",
    ) -> None:
        names = ["rtsp", "rtmp", *(["rtsps", "rtmps", "hls"] if tls else [])]
        self.ports = {name: free_port() for name in names} | {"srt": free_port(socket.SOCK_DGRAM)}
        reader = {"user": "viewer", "pass": password} if password else {"user": "any"}
        settings = {
            **dict.fromkeys(("api", "hls", "metrics", "playback", "pprof", "webrtc"), False),
            **{f"{name}Address": f"127.0.0.1:{port}" for name, port in self.ports.items()},
            "rtspTransports": ["tcp"],
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                {**reader, "permissions": [{"action": "read"}]},
            ],
            "paths": {
                "all_others": dict.fromkeys(
                    ("srtPublishPassphrase", "srtReadPassphrase"), passphrase
                )
            },
        }
        if tls:
            settings |= {"rtspEncryption": "optional", "rtmpEncryption": "optional"}
            settings |= {"hls": True, "hlsEncryption": True}
            for name in ("rtsp", "rtmp", "hls"):
                settings |= {f"{name}ServerCert": str(tls[0]), f"{name}ServerKey": str(tls[1])}
        self._settings, self.log = folder / "mediamtx.yml", folder / "mediamtx.log"
        self._settings.write_text(json.dumps(settings))

    def url(self, path: str, scheme: str = "rtsp", user: str = "") -> str:
        place = f"{user and f'{user}@'}127.0.0.1:{self.ports[scheme]}"
        if scheme == "hls":
            return f"https://{place}/{path}/index.m3u8"
        place = f"{scheme}://{place}"
        return f"{place}?streamid=publish:{path}" if scheme == "srt" else f"{place}/{path}"

    @property
    def pid(self) -> int:
        return self._process.pid

    def __enter__(self) -> Self:
        with self.log.open("w") as log:
            self._process = subprocess.Popen(["mediamtx", self._settings], stdout=log, stderr=log)
        deadline = time.monotonic() + _START_S
        while self.log.read_text().count("listener opened") < len(self.ports):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.__exit__()
                raise OSError(f"mediamtx did not start: {self.log.read_text()}")
            time.sleep(0.02)
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()


class Camera:
    """Publishes an H.264 clip with no B-frames over and over, in real time, encoding nothing."""

    def __init__(self, clip: Path, url: str) -> None:
        self._clip, self._url = clip, url

    def __enter__(self) -> Self:
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._publish, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def _publish(self) -> None:
        options = {"rtsp_transport": "tcp"}
        with (
            suppress(av.BrokenPipeError, av.ConnectionResetError),
            av.open(self._clip) as clip,
            av.open(self._url, "w", "rtsp", container_options=options) as out,
        ):
            source = clip.streams.video[0]
            assert source.time_base and source.guessed_rate
            stream, step_s = out.add_stream_from_template(source), 1 / source.guessed_rate
            packets = [(bytes(p), p.is_keyframe) for p in clip.demux(source) if p.size]
            started_at = time.monotonic()
            for index in count():
                if self._stop.wait(started_at + index * float(step_s) - time.monotonic()):
                    return
                data, is_keyframe = packets[index % len(packets)]
                packet = av.Packet(data)
                packet.stream, packet.is_keyframe, packet.time_base = stream, is_keyframe, step_s
                packet.pts = packet.dts = index
                out.mux(packet)
