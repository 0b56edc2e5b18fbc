"""Plain HTTP calls to a server on loopback."""

import http.client
import json
from contextlib import closing
from dataclasses import dataclass

from tests.server.toys import PATIENCE_S, file_of, picture

ANY_PORT = {"http_listen": "127.0.0.1:0"}


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def refusal(self):
        return self.status, self.json["error"]["reason"]

    @property
    def message(self):
        return self.json["error"]["message"]


def fetch(address, path, body=None, tls=None, **headers):
    """A POST if there is a body. `X_Sfumato_Key` names the header X-Sfumato-Key."""
    kind = http.client.HTTPSConnection if tls else http.client.HTTPConnection
    with closing(kind(address, timeout=PATIENCE_S, **({"context": tls} if tls else {}))) as link:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        link.request("GET" if body is None else "POST", path, body, named)
        response = link.getresponse()
        return Answer(response.status, response.headers, response.read())


def post(address, query="", body=None, **headers):
    file = file_of(picture(4)) if body is None else body
    return fetch(address, f"/v1/protect?{query}", file, **headers)
