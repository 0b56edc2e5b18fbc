"""The one way in which pixels get onto a picture."""

from dataclasses import dataclass, replace

import numpy as np

from sfumato.pipeline.geometry import chain, invert
from sfumato.pipeline.kit import Kit
from sfumato.runtime.backend import Buffer


@dataclass(frozen=True, eq=False, repr=False)
class Layer:
    """Square uint8 `pixels`, a float32 `alpha` of any size that spans them, and where they go."""

    pixels: np.ndarray
    alpha: np.ndarray
    from_canvas: np.ndarray

    def moved(self, to_canvas: np.ndarray) -> "Layer":
        """The same layer for another canvas, given the transform from its own to that one."""
        return replace(self, from_canvas=chain(invert(to_canvas), self.from_canvas))

    def paint(self, kit: Kit, canvas: Buffer) -> None:
        kit.backend.paint(canvas, self.pixels, self.alpha, self.from_canvas)
