"""Portraits of nobody, for demos, tests and load."""

from typing import TYPE_CHECKING

import numpy as np

from sfumato.pipeline.track.looks import look_noise, look_seed

if TYPE_CHECKING:
    from sfumato.pipeline.engine import Engine


def generated_faces(engine: "Engine", count: int, seed: int = 0) -> list[np.ndarray]:
    """`count` aligned uint8 RGB crops from the engine's own generator."""
    backend, faces = engine.backend, []
    for index in range(count):
        look = look_noise(look_seed(b"samples", str(seed), str(index)))
        face = backend.run("generator", backend.run("styles", {"look": backend.upload(look[None])}))
        faces.append(backend.download(backend.quantise(face["virtual"])))
    return faces
