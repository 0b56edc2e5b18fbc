"""A network camera on loopback that plays a short stream and then hangs up."""

import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def network_camera(stream, status=200, *, tls=None, chunked=False, location=None):
    """`tls` is a certificate and its key. A `chunked` stream states no length."""
    headers = {"Content-Length": len(stream)} | ({"Location": location} if location else {})
    if chunked:
        headers = {"Transfer-Encoding": "chunked"}
        stream = b"%x\r\n%b\r\n0\r\n\r\n" % (len(stream), stream)

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError):
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(stream)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        place = f"admin:hunter2@127.0.0.1:{server.server_port}"
        try:
            yield f"{'https' if tls else 'http'}://{place}/live?password=hunter2"
        finally:
            server.shutdown()
