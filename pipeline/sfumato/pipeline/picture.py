"""A job's picture, as the stages see it."""

from dataclasses import dataclass

import numpy as np

from sfumato.pipeline.cache import Cache
from sfumato.pipeline.geometry import quarter_turn, translation
from sfumato.pipeline.options import Options
from sfumato.runtime.backend import Buffer


@dataclass(frozen=True, eq=False, repr=False)
class Picture:
    """
    Attributes:
        image: The caller's pixels. `frame` is the same on the back end. Neither is written to.
        still: It belongs to no stream.
        aligned: It is a square crop that the caller has aligned.
        shows_scene: Some of its own pixels are returned, so every face in it must be found.
        needs_labels: Its mode needs each face's gender labels.
        needs_second: Its mode or its effort needs each face's second embedding.
        regions: What its stream keeps by place, for the stages that come before tracking.
        margin_px: If it wraps round, `image` has so many columns of its other side on each side.
        combed: If it may be interlaced, all of it. `image` then shows only its first field.
    """

    image: np.ndarray
    frame: Buffer
    options: Options
    still: bool
    aligned: bool
    shows_scene: bool
    needs_labels: bool
    needs_second: bool = False
    regions: Cache | None = None
    margin_px: int = 0
    combed: np.ndarray | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.image.shape[1], self.image.shape[0]

    @property
    def period_px(self) -> int:
        """The caller's width."""
        return self.image.shape[1] - 2 * self.margin_px

    @property
    def copies(self) -> list[np.ndarray]:
        """The transforms to each place at which a point is shown, if it is inside the picture."""
        return [translation(turn * self.period_px) for turn in self._turns]

    def places_of(self, box: np.ndarray) -> np.ndarray:
        """An (x, y, width, height) box at each of the `copies`."""
        return box + np.outer(self._turns, (self.period_px, 0, 0, 0))

    @property
    def _turns(self) -> tuple[int, ...]:
        return (0, -1, 1) if self.margin_px else (0,)

    def as_crop(self, crop_px: int) -> np.ndarray:
        """The transform from an `aligned` picture to its crop."""
        return quarter_turn(self.size, self.options.rotation, crop_px / len(self.image))[0]
