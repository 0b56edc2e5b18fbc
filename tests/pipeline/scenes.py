"""Pictures made of generated faces, and ways to tell what became of them."""

from collections import Counter

import cv2
import numpy as np

from sfumato.pipeline import Job, Options
from sfumato.pipeline.compose.mesh import mesh_view
from sfumato.pipeline.compose.square import Square
from sfumato.pipeline.geometry import matcher_transform

KEY = "a key that is long enough"


def scene(*placed, size=(480, 320)):
    """A plain picture with each (portrait, x, y, side) pasted in."""
    picture = np.full((size[1], size[0], 3), 170, np.uint8)
    for portrait, x, y, side in placed:
        picture[y : y + side, x : x + side] = cv2.resize(
            portrait, (side, side), interpolation=cv2.INTER_AREA
        )
    return picture


def protect(engine, image, stream=None, landmarks_xy=None, aligned=False, **options):
    (result,) = engine.process([Job(image, Options(**options), stream, landmarks_xy, aligned)])
    return result


def difference(a, b):
    return np.abs(a.astype(int) - b).mean()


def inside(picture, box):
    x, y, width, height = box
    return picture[y : y + height, x : x + width]


def embedding(engine, picture):
    backend, transform = engine.backend, matcher_transform(engine.detect(picture)[0].landmarks_xy)
    face = backend.warp([backend.upload(picture)], [transform], (112, 112))
    vector = backend.download(backend.run("encoder", {"face": face})["embedding"])[0]
    return vector / np.linalg.norm(vector)


def intercept(monkeypatch, engine, change):
    """Pass every graph's outputs through `change(graph, inputs, outputs)`."""
    run = engine.backend.run
    monkeypatch.setattr(
        engine.backend, "run", lambda graph, inputs: change(graph, inputs, run(graph, inputs))
    )


def is_masked(picture, box):
    """Whether the box, but for its rim, holds nothing finer than a veil's four colours."""
    x, y, width, height = box
    middle = inside(picture, (x + width // 10, y + height // 10, width * 4 // 5, height * 4 // 5))
    cells = cv2.resize(middle, (16, 16), interpolation=cv2.INTER_AREA).astype(float)
    return max(abs(np.diff(cells, 2, axis)).max() for axis in (0, 1)) < 6


def count_runs(monkeypatch, engine):
    runs = Counter()
    intercept(monkeypatch, engine, lambda graph, _, outputs: runs.update([graph]) or outputs)
    return runs


def read_face(engine, crop):
    """The mesh's outputs for an aligned crop."""
    to_view = mesh_view(Square.of(np.eye(2, 3), 256)).to_pixels(192)
    return engine.backend.run(
        "mesh", {"portrait": engine.backend.warp([crop], [to_view], (192, 192))}
    )


def acting(engine, portrait, gap):
    """The portrait with its lips so far apart, drawn as a new head's are."""
    backend, shapes = engine.backend, engine.bundle.manifest.graphs["compose"].inputs
    inputs = {name: np.zeros((1, *shape[1:]), "f") for name, shape in shapes.items()}
    own, side = read_face(engine, portrait), shapes["texture"][-1]
    for name in ("points", "marks"):
        own[name] += np.float32([0, 0.07])
    inputs |= {key: own[name] for name in own for key in (name, f"own_{name}") if key in shapes}
    inputs["expression"] = np.float32([[gap, *own["expression"][0, 1:]]])
    inputs["texture"] = backend.warp([portrait], [engine.framing.from_crop(side)], (side, side))
    patch = backend.quantise(backend.run("compose", inputs)["patch"])
    to_crop = Square.of(np.eye(2, 3), len(patch)).view(1 / 1.3, 0.09j / 1.3).to_pixels(256)
    return cv2.warpAffine(patch, to_crop, (256, 256))
