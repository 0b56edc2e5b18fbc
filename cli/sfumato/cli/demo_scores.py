"""How well the demo's protected faces match their owners, and the routes that tell its page."""

import asyncio
import base64
import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
from aiohttp import web

from sfumato.media.codec import decode_image, encode_image
from sfumato.pipeline.engine import Engine
from sfumato.pipeline.errors import InputError


@dataclass(frozen=True)
class Scores:
    """Cosine similarities of a protected face: with its original, and with the next person's."""

    own: float
    stranger: float


class Scorer:
    """Matches by the bundle's own encoder. No server may be using `engine` meanwhile."""

    def __init__(self, engine: Engine, portraits: Sequence[np.ndarray]) -> None:
        self._engine, self._portraits, self._lock = engine, portraits, threading.Lock()

    def score(self, index: int, protected_rgb: np.ndarray) -> Scores | None:
        """None if one of the three shows no face."""
        own, stranger = self._portraits[index], self._portraits[(index + 1) % len(self._portraits)]
        with self._lock:
            embeddings = [self._embed(image) for image in (protected_rgb, own, stranger)]
        if len(found := [each for each in embeddings if each is not None]) < 3:
            return None
        return Scores(float(found[0] @ found[1]), float(found[0] @ found[2]))

    def routes(self) -> list[web.RouteDef]:
        jpegs = [encode_image(portrait, "jpeg", 95) for portrait in self._portraits]

        async def samples(_: web.Request) -> web.Response:
            return web.json_response([base64.b64encode(jpeg).decode() for jpeg in jpegs])

        async def score(request: web.Request) -> web.Response:
            index, file = int(request.match_info["index"]), await request.read()
            try:
                image = decode_image(file, self._portraits[index].size)
            except (IndexError, InputError):
                raise web.HTTPBadRequest(text="that is no protected sample") from None
            scores = await asyncio.to_thread(self.score, index, image)
            return web.json_response(scores and asdict(scores))

        return [web.get("/demo/samples", samples), web.post(r"/demo/samples/{index:\d}", score)]

    def _embed(self, image_rgb: np.ndarray) -> np.ndarray | None:
        backend, framing = self._engine.backend, self._engine.framing
        if not (faces := self._engine.detect(image_rgb)):
            return None
        transform, side = framing.to_matcher(faces[0].landmarks_xy), framing.matcher_px
        view = backend.warp([backend.upload(image_rgb)], [transform], (side, side))
        (embedding,) = backend.download(backend.run("encoder", {"face": view})["embedding"])
        return embedding / np.linalg.norm(embedding)
