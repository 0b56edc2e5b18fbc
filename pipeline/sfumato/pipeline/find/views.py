"""Shows candidates to the verifier's graphs, turned upright, and takes in what they read."""

from collections.abc import Sequence

import numpy as np

from sfumato.pipeline.find.candidates import direction
from sfumato.pipeline.kit import Kit, chunks
from sfumato.pipeline.picture import Picture
from sfumato.runtime.errors import ModelError

VIEW_SIZE, FACE_PX = 96, 56
_MIDDLE = (VIEW_SIZE - 1) / 2 * (1 + 1j)
_LEGIBLE_LOGIT = -1.5  # Below this, where the verifier puts a face means nothing.


def look(
    kit: Kit, graph: str, pictures: Sequence[Picture], candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The candidates as `graph` places them, and its logit for each."""
    seen = candidates.copy()
    if not len(seen):
        return seen, np.zeros(0)
    factor = FACE_PX / seen["height"] * np.exp(-1j * np.angle(seen["across"]))
    shift = _MIDDLE - factor * seen["centre"]
    columns = np.stack([factor, 1j * factor, shift], 1)
    transforms = np.stack([columns.real, columns.imag], 1)
    frames = [pictures[number].frame for number in seen["picture"].tolist()]
    outputs = [
        kit.run(graph, view=kit.backend.warp(*part, (VIEW_SIZE, VIEW_SIZE), True))["reading"]
        for part in zip(
            chunks(frames, kit.backend.max_batch),
            chunks(list(transforms), kit.backend.max_batch),
            strict=True,
        )
    ]
    readings = np.concatenate(kit.backend.download_all(outputs)).astype(float)
    if not np.isfinite(readings).all():
        raise ModelError(f"the {graph} returned values that are not finite")
    points = (readings[:, 3:15:2] + 1j * readings[:, 4:15:2] - shift[:, None]) / factor[:, None]
    seen["landmarks"], seen["quality"] = points[:, 1:], readings[:, 15]
    moved = seen.copy()
    moved["centre"], moved["across"] = points[:, 0], direction(points[:, 1:])
    moved["width"], moved["height"] = readings[:, 1:3].T / abs(factor)
    legible = readings[:, 0] > _LEGIBLE_LOGIT
    seen[legible] = moved[legible]
    return seen, readings[:, 0]
