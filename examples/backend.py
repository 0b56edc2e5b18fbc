"""A recognition backend that never stores a real face.

    python examples/backend.py enrol ada first.jpg --matcher arcface.onnx
    python examples/backend.py verify ada second.jpg --matcher arcface.onnx
    python examples/backend.py receive --matcher arcface.onnx

Each photo goes to a Sfumato server, and only the protected crop is matched or kept. The gallery
holds crops and not embeddings, so changing the matcher needs no new enrolment. The exit code is 0
for a match, 1 for none and 2 for an error.

`receive` is a webhook for the edge agent. It checks each message against SFUMATO_WEBHOOK_SECRET,
keeps each visit once, and prints who it was.
"""

import argparse
import base64
import io
import os
import sqlite3
import sys
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from standardwebhooks import Webhook, WebhookVerificationError

from sfumato.clients import Client, Options, ServiceError, Tls
from sfumato.clients.route import is_loopback
from sfumato.runtime.sessions import open_session

# Crops are FFHQ-aligned, so the square that ArcFace-style matchers want is always the same one.
ARCFACE_BOX = (32.1, 30.2, 223.8, 221.9)
# Chosen for a false-accept rate of 0.0001 with a MobileFaceNet on studio portraits. Measure yours.
THRESHOLD = 0.55
MAX_MESSAGE_BYTES = 1_000_000


class Matcher:
    """An ONNX network from 1 x 3 x 112 x 112 (or x 96) RGB in [-1, 1] to an embedding."""

    def __init__(self, model: Path) -> None:
        self._session = open_session(model.resolve(strict=True))
        self._input = self._session.get_inputs()[0]

    def embed(self, crop: bytes) -> np.ndarray:
        face = Image.open(io.BytesIO(crop)).resize((112, 112), box=ARCFACE_BOX)
        pixels = np.asarray(face, np.float32).transpose(2, 0, 1)[None] / 127.5 - 1
        if self._input.shape[3] == 96:
            pixels = pixels[..., 8:104]
        embedding = np.ravel(self._session.run(None, {self._input.name: pixels})[0])
        return embedding / np.linalg.norm(embedding)


class Backend:
    def __init__(self, client: Client, matcher: Matcher, gallery: sqlite3.Connection) -> None:
        self._client, self._matcher, self._gallery = client, matcher, gallery
        gallery.execute("CREATE TABLE IF NOT EXISTS faces (person TEXT, crop BLOB, bundle TEXT)")
        gallery.execute(
            "CREATE TABLE IF NOT EXISTS visits (id TEXT PRIMARY KEY, camera TEXT, first_seen TEXT, "
            "last_seen TEXT, crop BLOB, person TEXT)"
        )

    def enrol(self, person: str, photo: Path) -> None:
        crop, bundle = self._protect(person, photo)
        with self._gallery:
            self._gallery.execute("INSERT INTO faces VALUES (?, ?, ?)", (person, crop, bundle))

    def score(self, person: str, photo: Path) -> float:
        """The best cosine between the photo and the person's enrolled crops."""
        rows = self._gallery.execute(
            "SELECT crop FROM faces WHERE person = ?", (person,)
        ).fetchall()
        if not rows:
            raise ValueError(f"{person} is not enrolled")
        # Not the claimed person's look: sharing it would make an impostor seem more like them.
        probe = self._matcher.embed(self._protect("", photo)[0])
        return max(float(probe @ self._matcher.embed(crop)) for (crop,) in rows)

    def keep_visit(self, visit: dict[str, Any], threshold: float) -> None:
        if self._gallery.execute("SELECT 1 FROM visits WHERE id = ?", (visit["id"],)).fetchone():
            return  # delivery is at least once
        crop, person = visit["crop"] and base64.b64decode(visit["crop"]), None
        if not crop:
            outcome = "someone who was never seen well"
        elif visit["gallery_id"] != "identity":
            outcome = "a pseudonym, which this gallery cannot match"
        else:
            person = self._identify(crop, threshold)
            outcome = person or "nobody who is enrolled"
        row = visit["id"], visit["camera"], visit["first_seen"], visit["last_seen"], crop, person
        with self._gallery:
            self._gallery.execute("INSERT INTO visits VALUES (?, ?, ?, ?, ?, ?)", row)
        print(f"{visit['first_seen']} {visit['camera']}: {outcome}", flush=True)

    def _identify(self, crop: bytes, threshold: float) -> str | None:
        """A large gallery would keep its embeddings in memory."""
        probe, rows = self._matcher.embed(crop), self._gallery.execute("SELECT * FROM faces")
        scores = [(float(probe @ self._matcher.embed(face)), person) for person, face, _ in rows]
        return max(scores)[1] if scores and max(scores)[0] >= threshold else None

    def _protect(self, subject_id: str, photo: Path) -> tuple[bytes, str]:
        key = os.environ.get("SFUMATO_KEY", "")
        result = self._client.protect(
            photo, Options(key=key, subject_id=subject_id, encoding="png")
        )
        crops = [face.crop for face in result.faces if face.crop is not None]
        if len(crops) != 1:
            found = ", ".join(face.reason or face.status for face in result.faces) or "none"
            raise ValueError(f"{photo} must show one clear face (found: {found})")
        return crops[0].data, result.bundle_version


def receive(backend: Backend, address: str, threshold: float, allow_insecure: bool) -> None:
    """Serves until Ctrl-C."""
    if not (is_loopback(address) or allow_insecure):
        raise ValueError("this speaks plain HTTP: put a TLS proxy in front, or --allow-insecure")
    if not (secret := os.environ.get("SFUMATO_WEBHOOK_SECRET")):
        raise ValueError("set SFUMATO_WEBHOOK_SECRET to the camera's webhook_secret")
    signer = Webhook(secret)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_POST(self) -> None:
            length = self.headers.get("Content-Length", "")
            if not (length.isdecimal() and int(length) <= MAX_MESSAGE_BYTES):
                return self.send_error(413)
            try:
                message = signer.verify(self.rfile.read(int(length)), dict(self.headers))
            except WebhookVerificationError:
                return self.send_error(401)
            if message["type"] == "visit.ended":
                backend.keep_visit(message["data"], threshold)
            # Only once it is stored, since the agent then deletes its copy.
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    host, _, port = address.rpartition(":")
    with HTTPServer((host, int(port)), Handler) as server, suppress(KeyboardInterrupt):
        print(f"receiving at http://{host}:{server.server_port}/", flush=True)
        server.serve_forever()


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Enrol, verify and receive protected faces.")
    parser.add_argument("action", choices=("enrol", "verify", "receive"))
    parser.add_argument("person", nargs="?")
    parser.add_argument("photo", nargs="?", type=Path)
    parser.add_argument("--matcher", type=Path, required=True, help="an ArcFace-style ONNX file")
    parser.add_argument("--threshold", type=float, default=THRESHOLD, help="measure yours")
    parser.add_argument("--gallery", default="gallery.db")
    parser.add_argument("--server", default="127.0.0.1:50051")
    parser.add_argument("--listen", default="127.0.0.1:8090", help="where to receive visits")
    parser.add_argument("--tls-ca", help="use TLS, and trust this PEM file")
    parser.add_argument("--allow-insecure", action="store_true", help="no TLS beyond loopback")
    args = parser.parse_intermixed_args(argv)
    if args.action != "receive" and args.photo is None:
        parser.error(f"{args.action} needs a person and a photo")
    token, tls = os.environ.get("SFUMATO_TOKEN"), Tls(ca=args.tls_ca) if args.tls_ca else None
    try:
        with (
            Client(args.server, token=token, tls=tls, allow_insecure=args.allow_insecure) as client,
            closing(sqlite3.connect(args.gallery)) as gallery,
        ):
            backend = Backend(client, Matcher(args.matcher), gallery)
            if args.action == "receive":
                receive(backend, args.listen, args.threshold, args.allow_insecure)
                return 0
            if args.action == "enrol":
                backend.enrol(args.person, args.photo)
                print(f"enrolled {args.person}")
                return 0
            score = backend.score(args.person, args.photo)
    except (ServiceError, ValueError, OSError, sqlite3.Error) as error:
        print(error, file=sys.stderr)
        return 2
    print(f"{'match' if score >= args.threshold else 'no match'} (cosine {score:.3f})")
    return int(score < args.threshold)


if __name__ == "__main__":
    sys.exit(main())
