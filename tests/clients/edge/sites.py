"""Running the agent, and cameras for it."""

import threading
import time
from contextlib import contextmanager, suppress
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import av

from sfumato.clients.edge.agent import Agent
from sfumato.clients.edge.config import read_site
from sfumato.media.jpeg import encode_jpeg
from tests.server.toys import PATIENCE_S, picture


class MjpegCamera:
    """Sends bare JPEGs, with no times, as cheap cameras do. Clear `on` to make it hang up."""

    def __init__(self, fps):
        self.on, camera = True, self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                if not camera.on:
                    return self.send_error(503)
                self.send_response(200)
                self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
                self.end_headers()
                jpeg, started_at = encode_jpeg(picture(60, 48, 64)), time.monotonic()
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                with suppress(ConnectionError):
                    for index in count(1):
                        self.wfile.write(head.encode() + jpeg + b"\r\n")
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
