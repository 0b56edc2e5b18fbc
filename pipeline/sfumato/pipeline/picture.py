"""A job's picture, as the stages see it."""

from dataclasses import dataclass

import numpy as np

from sfumato.pipeline.options import Options
from sfumato.runtime.backend import Buffer


@dataclass(frozen=True, eq=False, repr=False)
class Picture:
    """
    Attributes:
        image: The caller's pixels. `frame` is the same on the back end. Neither is written to.
        still: It belongs to no stream.
        shows_scene: Some of its own pixels are returned, so every face in it must be found.
        needs_labels: Its mode needs each face's gender labels.
    """

    image: np.ndarray
    frame: Buffer
    options: Options
    still: bool
    shows_scene: bool
    needs_labels: bool
    to_crop: np.ndarray | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.image.shape[1], self.image.shape[0]
