"""A network camera on loopback that plays a short stream and then hangs up."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def network_camera(stream, status=200):
    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Length", len(stream))
                self.end_headers()
                self.wfile.write(stream)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://admin:hunter2@127.0.0.1:{server.server_port}/live?password=hunter2"
        finally:
            server.shutdown()
