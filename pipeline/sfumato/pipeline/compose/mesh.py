"""Runs the face mesh, on real faces and on generated ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sfumato.pipeline.compose.square import Square, as_complex
from sfumato.pipeline.kit import Kit
from sfumato.runtime.alignment import MESH_SIZE
from sfumato.runtime.backend import Buffer


class MeshReading(NamedTuple):
    """The `mesh` graph's outputs, with points as x + iy in the picture's pixels."""

    points: np.ndarray
    marks: np.ndarray
    expression: np.ndarray
    light: np.ndarray
    facing: np.ndarray


def mesh_view(crop: Square, nose: complex = 0) -> Square:
    """The mesh wants the whole face in the middle. That lies away from where the `nose` points."""
    return crop.view(1, complex(-0.6 * nose.real, 0.07))


def read(kit: Kit, views: Sequence[tuple[Buffer, Square]]) -> list[MeshReading | None]:
    """Of a square of each frame. `None` if a value is not finite."""
    transforms = [square.to_pixels(MESH_SIZE) for _, square in views]
    outputs = kit.run(
        "mesh", portrait=kit.cut([frame for frame, _ in views], transforms, MESH_SIZE)
    )
    columns = kit.backend.download_all([outputs[name] for name in MeshReading._fields])
    sound = np.isfinite(sum(column.reshape(len(views), -1).sum(1) for column in columns))
    rows = zip(views, sound, *map(as_complex, columns[:2]), *columns[2:], strict=True)
    return [
        MeshReading(square.points(points), square.points(marks), *rest) if finite else None
        for (_, square), finite, points, marks, *rest in rows
    ]
