"""Running the agent, and cameras for it."""

import json
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import av
import numpy as np

from sfumato.clients.edge.agent import Agent
from sfumato.clients.edge.config import read_site
from sfumato.media.jpeg import encode_jpeg
from tests.server.toys import PATIENCE_S, picture

SECRET = "whsec_" + "c2VjcmV0" * 4


class MjpegCamera:
    """Sends bare JPEGs, with no times, as cheap cameras do. Clear `on` to make it hang up.

    It sends `pictures` in turn. By default they differ a little, as a sensor's do.
    """

    def __init__(self, fps, pictures=None):
        self.on, camera = True, self
        self.pictures = pictures or [picture(level, 48, 64) for level in (60, 62, 64)]

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                if not camera.on:
                    return self.send_error(503)
                self.send_response(200)
                self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
                self.end_headers()
                head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
                started_at = time.monotonic()
                with suppress(ConnectionError):
                    for index in count(1):
                        jpeg = encode_jpeg((shown := camera.pictures)[index % len(shown)])
                        self.wfile.write(head % len(jpeg) + jpeg + b"\r\n")
                        time.sleep(max(0, started_at + index / fps - time.monotonic()))
                        if not camera.on:
                            return

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/video"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.on = False
        self._server.shutdown()
        self._server.server_close()


class Receiver:
    """A webhook. `answer` gives the status for a message, and may take its time.

    `tried` has each request's path, headers and body, and `taken` the messages that got a 2xx.
    """

    def __init__(self, answer=lambda message: 204, tls=None):
        self.answer, self.tried, self.taken, receiver = answer, [], [], self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                receiver.tried.append((self.path, self.headers, body))
                status = receiver.answer(json.loads(body))
                if 200 <= status < 300:
                    receiver.taken.append(json.loads(body))
                with suppress(ConnectionError):
                    self.send_response(status)
                    self.send_header("Location", "/elsewhere")
                    self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


@contextmanager
def running(config):
    """Gives the agent's sessions by name."""
    Path("site.toml").write_text(config)
    agent = Agent(read_site(Path("site.toml")))
    (thread := threading.Thread(target=agent.run, daemon=True)).start()
    try:
        yield {session.plan.name: session for session in agent.sessions}
    finally:
        agent.stop()
        thread.join(PATIENCE_S)
    assert not thread.is_alive()


def frames_of(session):
    return session.meter.counts["frames"]


def frame_times(path, **options):
    with av.open(str(path), options=options, timeout=20) as container:
        return [frame.time for frame in container.decode(video=0)]


def seconds(stamp):
    return datetime.fromisoformat(stamp).timestamp()


def scene():
    rows, columns = np.mgrid[:96, :128]
    waves = [np.sin(rows / size) * np.cos(columns / (size + 2)) for size in (3, 5, 8)]
    return (128 + 90 * np.stack(waves, 2)).astype(np.uint8)


def with_noise(image, frames, level):
    """A still scene, as a sensor sees it."""
    noise = np.random.default_rng(0).normal(0, level, (frames, *image.shape[:2], 1))
    return list((image + noise).round().clip(0, 255).astype(np.uint8))
