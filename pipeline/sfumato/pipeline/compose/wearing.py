"""A track's crop in the light and the expression of the real face, redrawn when that would show."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from sfumato.pipeline.compose import shapes
from sfumato.pipeline.compose.behind import View
from sfumato.pipeline.compose.expression import Expression, animate
from sfumato.pipeline.compose.light import Light, measure, relight
from sfumato.pipeline.compose.mattes import Matte
from sfumato.pipeline.compose.sight import Seen
from sfumato.pipeline.protect.faces import NewHead

_LIGHT_FRAMES = 4
_LIVELY_GRAIN = 1.5  # Stronger grain would be seen to stand still.
_SAME_SIDE_PX = 8


@dataclass(frozen=True, eq=False, repr=False)
class Lit:
    """A track's light, smoothed over `frames` frames. `measured` is the latest that was."""

    light: Light
    frames: int
    measured: Light
    mean_rgb: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Worn:
    """A `crop` as `pixels`. They will do for the real face that gave this `layout`."""

    crop: np.ndarray
    layout: np.ndarray
    light: Light
    expression: Expression | None
    pixels: np.ndarray

    def shows(self, light: Light, expression: Expression | None, side: int) -> bool:
        if expression and not (self.expression and self.expression.is_like(expression, side)):
            return False
        same_size = abs(side - len(self.pixels)) <= _SAME_SIDE_PX
        return same_size and light.grain < _LIVELY_GRAIN and self.light.is_like(light)


def wear(head: NewHead, matte: Matte, seen: Seen, real: View, wide: View) -> np.ndarray:
    """The crop's pixels, at about the size of the `real` face."""
    memory = head.face.memory
    kept = memory.recall(Worn)
    kept = kept if kept and kept.crop is head.crop else None
    if kept and kept.layout is seen.layout:
        return kept.pixels
    lit = memory.keep(_lit(memory.recall(Lit), real, wide, seen))
    expression = _expression(head, seen)
    if kept and kept.shows(lit.light, expression, real.side):
        return memory.keep(replace(kept, layout=seen.layout)).pixels
    pixels = cv2.resize(head.crop, (real.side, real.side), interpolation=cv2.INTER_AREA)
    if expression and matte.marks is not None:
        pixels = animate(pixels, matte.marks, expression)
    pixels = relight(pixels, matte.studio, lit.light, lit.frames)
    return memory.keep(Worn(head.crop, seen.layout, lit.light, expression, pixels)).pixels


def _lit(kept: Lit | None, real: View, wide: View, seen: Seen) -> Lit:
    """Light is measured at every few readings of a face, and at once if its mean colour moves."""
    mean_rgb = np.array(cv2.mean(real.pixels)[:3])
    if kept and kept.frames % _LIGHT_FRAMES and np.allclose(mean_rgb, kept.mean_rgb, 0.02):
        light, mean_rgb = kept.measured, kept.mean_rgb
    else:
        light = measure(real.pixels, shapes.skin_of(seen.layout, seen.front), wide.pixels)
    if kept is None:
        return Lit(light, 1, light, mean_rgb)
    return Lit(kept.light.towards(light), kept.frames + 1, light, mean_rgb)


def _expression(head: NewHead, seen: Seen) -> Expression | None:
    """A blend with the real face has some of its expression already."""
    if seen.marks is None or head.face.picture.options.strength < 1:
        return None
    expression, kept = Expression.of(seen.marks), head.face.memory.recall(Expression)
    return head.face.memory.keep(kept.towards(expression) if kept else expression)
