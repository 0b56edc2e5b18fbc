"""A track's crop in the light and the expression of the real face, redrawn when that would show."""

from typing import NamedTuple

import cv2
import numpy as np

from sfumato.pipeline.cache import Cache, ReusePolicy
from sfumato.pipeline.compose import shapes
from sfumato.pipeline.compose.behind import View
from sfumato.pipeline.compose.expression import Expression, animate
from sfumato.pipeline.compose.light import Light, measure, relight
from sfumato.pipeline.compose.mattes import Matte
from sfumato.pipeline.compose.parsing import ParsedFace
from sfumato.pipeline.protect.faces import NewHead

_LIGHT_READINGS = 4
_LIVELY_GRAIN = 1.5  # Stronger grain would be seen to stand still.
_SAME_SIDE_PX = 8


class _Exposure(NamedTuple):
    """Light is measured once in each `period` of readings, and when the mean colour moves."""

    period: int
    mean_rgb: np.ndarray

    def serves(self, new: "_Exposure") -> bool:
        return self.period == new.period and np.allclose(new.mean_rgb, self.mean_rgb, 0.02)


class _Appearance(NamedTuple):
    crop_serial: int
    light: Light
    expression: Expression | None
    side: int

    def serves(self, new: "_Appearance") -> bool:
        own, wanted = self.expression, new.expression
        return (
            self.crop_serial == new.crop_serial
            and (wanted is None or (own is not None and own.is_like(wanted, new.side)))
            and abs(new.side - self.side) <= _SAME_SIDE_PX
            and new.light.grain < _LIVELY_GRAIN
            and self.light.is_like(new.light)
        )


_MEASURED_LIGHT = ReusePolicy[_Exposure, Light]("measured light", _Exposure.serves)
_LIGHT = ReusePolicy[None, tuple[Light, int]]("smoothed light, and how many readings it has had")
_EXPRESSION = ReusePolicy[None, Expression]("smoothed expression")
_RELIT = ReusePolicy[_Appearance, np.ndarray]("relit crop", _Appearance.serves)
_MATCHED = ReusePolicy[tuple[int, int], np.ndarray]("relit crop for one parse of the real face")


def matched(head: NewHead, matte: Matte, face: ParsedFace, real: View, wide: View) -> np.ndarray:
    """The crop's pixels, at about the size of the `real` face."""
    cache = head.face.cache

    def match() -> np.ndarray:
        light, readings = _light(cache, face, real, wide)
        wanted = _Appearance(head.serial, light, _expression(head, face), real.side)
        return cache.value(_RELIT, wanted, lambda: _drawn(head.crop, matte, wanted, readings))

    return cache.value(_MATCHED, (head.serial, face.serial), match)


def _drawn(crop: np.ndarray, matte: Matte, wanted: _Appearance, grain_seed: int) -> np.ndarray:
    pixels = cv2.resize(crop, (wanted.side, wanted.side), interpolation=cv2.INTER_AREA)
    if wanted.expression:
        pixels = animate(pixels, matte.marks, wanted.expression)
    return relight(pixels, matte.studio, wanted.light, grain_seed)


def _light(cache: Cache, face: ParsedFace, real: View, wide: View) -> tuple[Light, int]:
    last, readings = cache.last(_LIGHT) or (None, 0)
    light = cache.value(
        _MEASURED_LIGHT,
        _Exposure(readings // _LIGHT_READINGS, np.array(cv2.mean(real.pixels)[:3])),
        lambda: measure(real.pixels, shapes.skin_of(face.layout, face.front), wide.pixels),
    )
    return cache.keep(_LIGHT, (last.towards(light) if last else light, readings + 1))


def _expression(head: NewHead, face: ParsedFace) -> Expression | None:
    """A blend with the real face has some of its expression already."""
    if head.face.picture.options.strength < 1:
        return None
    expression, last = Expression.of(face.marks), head.face.cache.last(_EXPRESSION)
    return head.face.cache.keep(_EXPRESSION, last.towards(expression) if last else expression)
