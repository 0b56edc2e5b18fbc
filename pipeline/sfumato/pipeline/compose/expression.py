"""Moves a new face's lips and eyelids as the real ones move. Only `Expression` crosses.

Marks are the parser's 12 x 2, as shares of a crop's side: left, right, top and bottom of the gap
between the lips, and then of each eye. Lengths below are such shares too.
"""

from typing import NamedTuple

import cv2
import numpy as np

_MOST_GAP, _MOST_SMILE, _MOST_SMILE_CHANGE = 0.09, 0.04, 0.025
_SHUT_GAP = 0.006  # Closed lips are marked this far apart.
_SHUT_EYE, _OPEN_EYE = 0.12, 0.2  # An eye's height over its width. Above this, shape is identity.
_RESTING_WIDTH = 0.205  # Below this, width is identity.
_TEETH = 0.034
_UNSEEN_PX, _UNSEEN_BLINK = 0.4, 0.05
_THROAT_RGB = np.array([0.2, 0.1, 0.12], np.float32)  # As shares of the skin's colour.


class Expression(NamedTuple):
    """
    Attributes:
        gap: Between the lips.
        smile: How far the mouth's corners are lifted, and drawn wider than a mouth at rest.
        blink: From 0 for open eyes to 1 for closed ones.
    """

    gap: float
    smile: float
    blink: float

    @classmethod
    def of(cls, marks: np.ndarray) -> "Expression":
        (left, right, top, bottom), *eyes = (marks @ (1, 1j)).reshape(3, 4).tolist()
        opening = max((eye[3] - eye[2]).imag / (abs(eye[1] - eye[0]) + 1e-6) for eye in eyes)
        lift = (0.7 * top + 0.3 * bottom - (left + right) / 2).imag
        smile = 0.4 * lift + 0.5 * max(abs(right - left) - _RESTING_WIDTH, 0)
        return cls(
            min(max((bottom - top).imag - _SHUT_GAP, 0), _MOST_GAP),
            min(max(smile, -_MOST_SMILE), _MOST_SMILE),
            min(max((_OPEN_EYE - opening) / (_OPEN_EYE - _SHUT_EYE), 0), 1),
        )

    def towards(self, new: "Expression") -> "Expression":
        """Jitter is smoothed, and a real movement is followed at once."""
        share = min(max(abs(new.gap - self.gap) / 0.015, 0.4), 1)
        gap = self.gap + share * (new.gap - self.gap)
        return Expression(gap, (self.smile + new.smile) / 2, new.blink)

    def is_like(self, other: "Expression", side: int) -> bool:
        """Whether a crop of that many pixels would look the same with either."""
        moved = max(abs(self.gap - other.gap), abs(self.smile - other.smile))
        return side * moved <= _UNSEEN_PX and abs(self.blink - other.blink) <= _UNSEEN_BLINK


def animate(crop: np.ndarray, marks: np.ndarray, wanted: Expression) -> np.ndarray:
    """A copy of `crop`, a face with these `marks`, that wears the `wanted` expression."""
    crop, (mouth, *eyes) = crop.copy(), (marks * len(crop) - 0.5).astype("f").reshape(3, 4, 2)
    _move_lips(crop, mouth, Expression.of(marks), wanted)
    for eye in eyes if wanted.blink > 0.1 else ():
        close_eye(crop, eye, wanted.blink)
    return crop


def _ramp(values: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(values, 0), 1)


def _window(
    crop: np.ndarray, left: float, top: float, right: float, bottom: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A part of `crop` that is never empty, with a row of its x and a column of its y."""
    x0, y0 = (min(max(int(edge), 0), len(crop) - 1) for edge in (left, top))
    x1, y1 = (min(max(int(b) + 2, a + 1), len(crop)) for a, b in ((x0, right), (y0, bottom)))
    x, y = np.arange(x0, x1, dtype=np.float32), np.arange(y0, y1, dtype=np.float32)
    return crop[y0:y1, x0:x1], x[None], y[:, None]


def _fetch(crop: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    x, y = (np.ascontiguousarray(axis, np.float32) for axis in np.broadcast_arrays(x, y))
    return cv2.remap(crop, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _outline(points: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each column: its place from -1 to 1 between the corners, their line, and the arch."""
    (left, left_y), (right, right_y), (middle, _), _ = points.tolist()
    place = (x - middle) / np.where(x < middle, max(middle - left, 1), max(right - middle, 1))
    line = left_y + (right_y - left_y) * _ramp((x - left) / max(right - left, 1))
    return place.astype(np.float32), line, _ramp(1 - place**2).astype(np.float32)


def _move_lips(crop: np.ndarray, mouth: np.ndarray, own: Expression, wanted: Expression) -> None:
    """The upper lip takes the teeth with it, and the lower one slides over them or away."""
    side, (middle, top) = len(crop), mouth[2].tolist()
    window, x, y = _window(
        crop, middle - 0.27 * side, top - 0.13 * side, middle + 0.27 * side, top + 0.27 * side
    )
    lift = side * min(max(wanted.smile - own.smile, -_MOST_SMILE_CHANGE), _MOST_SMILE_CHANGE)
    opening = side * (wanted.gap - own.gap)
    across = _ramp(1 - ((x - middle) / (0.27 * side)) ** 2) ** 2
    near = _ramp(1 - ((y - top) / (0.13 * side)) ** 2) ** 2
    # A smile widens the mouth as it lifts the corners.
    place = _outline(mouth, x)[0]
    source_x = x - 0.9 * lift * place.clip(-1.2, 1.2) * across * near
    _, line, arch = _outline(mouth, x - 0.9 * lift * place.clip(-1.2, 1.2) * across)
    rise = (
        0.7 * lift * np.minimum(place**2, 1) * _ramp(1.4 * across) + 0.15 * opening * arch
    ) * near
    upper_y = y + rise
    lip = line + (top - float(mouth[:2, 1].mean())) * arch
    below = (upper_y - lip).astype(np.float32)
    width = arch**0.6
    gap, own_gap = side * wanted.gap * width, side * own.gap * width
    # Further down, the whole jaw moves, and less than the lip.
    chin = _ramp((below - gap) / (0.1 * side))
    drop = opening * (width + chin * (0.6 * across - width)) * _ramp((top - y) / side / 0.1 + 2.7)
    upper, lower = _fetch(crop, source_x, upper_y), _fetch(crop, source_x, upper_y - drop)
    if opening > 0.3:
        hollow = _ramp((below - 0.6 * own_gap) / 2 + 0.5) * _ramp(gap - own_gap)
        inside = _inside(crop, below / side, arch, gap / side)
        upper = cv2.blendLinear(inside, upper, hollow, 1 - hollow)
    under = _ramp(below - gap + 0.5)
    window[:] = cv2.blendLinear(lower, upper, under, 1 - under)


def _inside(crop: np.ndarray, below: np.ndarray, arch: np.ndarray, gap: np.ndarray) -> np.ndarray:
    """An open mouth: a row of teeth, the dark behind them, and a hint of the tongue."""
    side = len(crop)
    skin = np.array(cv2.mean(crop[side // 2 : side * 5 // 8, side // 3 : -side // 3])[:3], "f")
    teeth = _ramp((np.minimum(_TEETH * arch**0.3, 0.8 * gap) - below) * side * 0.7 + 0.5)
    teeth *= _ramp(1.5 * arch - 0.35) * _ramp(0.45 + below / 0.012)
    tongue = _ramp((below - 0.045) / 0.05) * arch
    dark = skin * _THROAT_RGB * (1 + 1.8 * tongue[..., None])
    white = min(0.35 * float(skin.max()) + 120, 215) * np.array([1, 0.94, 0.86], "f")
    return (dark + teeth[..., None] * (white - dark)).astype(np.uint8)


def close_eye(crop: np.ndarray, eye: np.ndarray, share: float) -> None:
    """Draws the lid's skin down over an eye, in place. `eye` is its four marks, in pixels."""
    (left, _), (right, _), (_, top), (_, bottom) = eye.tolist()
    width = max(right - left, 2)
    window, x, y = _window(crop, left, top - 0.5 * width, right, bottom + 0.3 * width)
    _, line, arch = _outline(eye, x)
    arch, lashes = arch**0.8, 0.07 * width
    edge = line + (top - float(eye[:2, 1].mean())) * arch
    fall = share * max(bottom - top + 0.04 * width, 0) * arch
    start = edge - lashes - 0.16 * width
    moved = fall * _ramp((y - start) / (edge - lashes + fall - start))
    lid = (_ramp(edge + fall - y + 0.5) * _ramp(fall)).astype(np.float32)
    window[:] = cv2.blendLinear(_fetch(crop, x, y - moved), window.copy(), lid, 1 - lid)
