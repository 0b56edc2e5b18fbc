"""The one way in which pixels get onto a picture."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sfumato.pipeline.geometry import chain, clip_box, invert, move_box
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.picture import Picture
from sfumato.runtime.backend import Buffer


@dataclass(frozen=True, eq=False, repr=False)
class Layer:
    """Square uint8 `pixels`, a float32 `alpha` of any size that spans them, and where they go."""

    pixels: Buffer
    alpha: Buffer
    from_canvas: np.ndarray

    @property
    def side(self) -> int:
        return len(self.pixels)

    def moved(self, to_canvas: np.ndarray) -> Self:
        """The same layer for another canvas, given the transform from its own to that one."""
        return replace(self, from_canvas=chain(invert(to_canvas), self.from_canvas))

    def paint_in(self, kit: Kit, picture: Picture, canvas: Buffer) -> None:
        """On a copy of the picture, and on both sides of its seam if it has one."""
        self.paint(kit, canvas)
        for layer in map(self.moved, picture.copies[1:] if picture.margin_px else ()):
            square = move_box(np.array([0, 0, self.side, self.side]), invert(layer.from_canvas))
            if min(clip_box(square, picture.size)[2:]) > 2:
                layer.paint(kit, canvas)

    def paint(self, kit: Kit, canvas: Buffer) -> None:
        kit.backend.paint(canvas, self.pixels, self.alpha, self.from_canvas)


@dataclass(frozen=True, eq=False, repr=False)
class Patch(Layer):
    """A layer that a graph has made, whose `pixels` and `alpha` are tensors on the back end."""

    side_px: int
    opacity: float = 1

    @property
    def side(self) -> int:
        return self.side_px

    def paint(self, kit: Kit, canvas: Buffer) -> None:
        kit.backend.compose(canvas, self.pixels, self.alpha, self.from_canvas, self.opacity)
