"""An engine whose networks cost nothing, for timing what surrounds them. It protects nobody."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from sfumato.kernels.candidates import STRIDES
from sfumato.pipeline import Engine
from sfumato.pipeline.job import Job
from sfumato.pipeline.samples import generated_faces

Tensors = dict[str, np.ndarray]
_COARSE_PX = 192  # The search looks again at a large picture reduced to this, or to less.
# With the nose on the right eye, these also read as a roll of zero.
_LANDMARKS = np.array([[-0.22, -0.11], [0.22, -0.11], [0.22, -0.11], [-0.18, 0.28], [0.18, 0.28]])


@cache
def _one_face(height: int, width: int) -> Tensors:
    """The detector's maps of a face in the middle, a quarter as large as the shorter side."""
    maps = {
        f"map{stride}": np.full((1, 16, height // stride, width // stride), -20, np.float32)
        for stride in STRIDES
    }
    if min(height, width) <= _COARSE_PX:
        return maps
    cells = min(height, width) / 4 / STRIDES[0]
    face = [9, 9, 0, 0, *np.log([cells, 1.2 * cells]), *(cells * _LANDMARKS).flat]
    maps[f"map{STRIDES[0]}"][0, :, height // 2 // STRIDES[0], width // 2 // STRIDES[0]] = face
    return maps


def costless_engine(*arguments: Any, **options: Any) -> Engine:
    """Takes what `Engine` takes, on the CPU. It finds one face in pictures from QVGA to 1080p.

    Each network runs once, on a generated face if it can, and then repeats that answer.
    """
    engine = Engine(*arguments, **options)
    real, answers = engine.backend.run, dict[str, Tensors]()

    def remember(graph: str, inputs: Mapping[str, np.ndarray]) -> Tensors:
        outputs = real(graph, inputs)
        answers.setdefault(graph, {name: rows[:1] for name, rows in outputs.items()})
        return outputs

    def repeat(graph: str, inputs: Mapping[str, np.ndarray]) -> Tensors:
        if graph not in answers:
            return remember(graph, inputs)
        first = next(iter(inputs.values()))
        rows = _one_face(*first.shape[2:]) if graph == "detector" else answers[graph]
        return {k: np.broadcast_to(row, (len(first), *row.shape[1:])) for k, row in rows.items()}

    engine.backend.run = remember  # type: ignore[method-assign]
    engine.process([Job(generated_faces(engine, 1)[0])])
    engine.backend.run = repeat  # type: ignore[method-assign]
    return engine
