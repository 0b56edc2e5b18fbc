"""Hides the faces that are not protected, each under a veil or a grey box.

A veil is an opaque oval. Four mean colours are all that it takes from what it covers.
"""

import weakref
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from sfumato.pipeline.cache import ReusePolicy
from sfumato.pipeline.compose.layers import Layer
from sfumato.pipeline.find.triage import SURE_SCORE, SUSPECT_SCORE
from sfumato.pipeline.geometry import clip_box, move_box
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.options import Cover, Mask
from sfumato.pipeline.picture import Picture
from sfumato.pipeline.results import Reason
from sfumato.pipeline.track import Tracked
from sfumato.runtime.backend import Buffer

MASK_GREY = 96
MASK_GROWTH = 1.7  # Of a grey box. The detector's box is the face alone, and this takes the head.
# Of a veil's opaque part. The first holds a face at any roll, and the second its whole box.
_DOUBTFUL_GROWTH, _SURE_GROWTH = 1.2, 1.42
_RIM = 1.1  # A veil has faded away at this many times its opaque part.
_FEATURES, _HEAD = 0.7, 1.1  # The ovals of a box that hold eyes and mouth, and that a head erases.
_COLOUR_STEP, _SETTLING = 8, 0.2
_ALPHA_CELLS, _COLOUR_CELLS = 96, 16
_CELL_PLACES = (np.arange(_COLOUR_CELLS) + 0.5) / _COLOUR_CELLS * 2 - 1
_RING = np.stack([turn(np.arange(16) * np.pi / 8) for turn in (np.cos, np.sin)], 1)


class _Colours(NamedTuple):
    """2 x 2 x RGB: the running `means` as of `picture`, and the steps that are `shown` for them."""

    means: np.ndarray
    shown: np.ndarray
    picture: weakref.ref[Picture]


_COLOURS = ReusePolicy[None, _Colours]("colours of the veil")


class _Oval(NamedTuple):
    centre: np.ndarray
    radii: np.ndarray

    @classmethod
    def of(cls, box: np.ndarray, growth: float) -> "_Oval":
        # A pixel more, since those that the box only touches must be held too.
        return cls(box[:2] + box[2:] / 2 - 0.5, (box[2:] / 2 + 1) * growth)

    def holds(self, other: "_Oval") -> bool:
        outline = (other.centre + other.radii * _RING - self.centre) / self.radii
        return bool(np.square(outline).sum(1).max() <= 1)


def mask(
    kit: Kit,
    canvas: Buffer,
    size: tuple[int, int],
    to_canvas: np.ndarray,
    faces: Sequence[Tracked],
    heads: Sequence[Tracked] = (),
) -> None:
    """Hides `faces`, which are of one picture. `heads` are those of its faces that get a new head.

    Call it once their real heads are erased, and before the new ones are drawn.
    """
    places = [
        (face, box)
        for face in faces
        for box in face.boxes
        if min(clip_box(move_box(box, to_canvas), size, MASK_GROWTH)[2:]) > 0
    ]
    if not places:
        return
    options = faces[0].picture.options
    if options.mask is Mask.BOX:
        for _, box in places:
            grown = clip_box(move_box(box, to_canvas), size, MASK_GROWTH)
            kit.backend.fill(canvas, grown, MASK_GREY)
        return
    fronts = [box for head in heads for box in head.boxes if options.cover is Cover.HEAD]
    places = [(face, box) for face, box in places if not any(_is_behind(box, f) for f in fronts)]
    ovals = [_Oval.of(box, _growth(face)) for face, box in places]
    colours = np.array([_colours(face) for face, _ in places])
    for veil in _veils(ovals, colours):
        veil.moved(to_canvas).paint(kit, canvas)


def _is_behind(box: np.ndarray, front: np.ndarray) -> bool:
    """Whether a head erases all of this face's features, so that its veil would be a mere halo.

    A much smaller face may be in front of that head, and be kept as a hand would.
    """
    if 2 * box[3] < front[3] or abs(box[0] - front[0]) > front[2]:
        return False
    return _Oval.of(front, _HEAD).holds(_Oval.of(box, _FEATURES))


def _growth(face: Tracked) -> float:
    """A doubtful face is often none, so its veil is tighter, unless its box may be only a part."""
    box = face.detection.box
    margin = np.minimum(box[:2], face.picture.size - box[:2] - box[2:]) / box[2:].clip(1)
    if face.reading is Reason.LOST or margin.min() < 0.1:
        return _SURE_GROWTH
    scores, growths = (SUSPECT_SCORE, SURE_SCORE), (_DOUBTFUL_GROWTH, _SURE_GROWTH)
    return float(np.interp(face.detection.score, scores, growths))


def _colours(face: Tracked) -> np.ndarray:
    """Those of the quarters of its box. They move slowly and in steps, so that a face which moves
    under its veil cannot be scanned through them."""
    picture, last = face.picture, face.cache.last(_COLOURS)
    if last and last.picture() is picture:
        return last.shown
    x, y, width, height = clip_box(face.detection.box, picture.size, _DOUBTFUL_GROWTH)
    # Quarters share the middle row or column of an odd side, so none is empty.
    rows = slice(y, y + (height + 1) // 2), slice(y + height // 2, y + height)
    columns = slice(x, x + (width + 1) // 2), slice(x + width // 2, x + width)
    means = np.array([[cv2.mean(picture.image[r, c])[:3] for c in columns] for r in rows])
    if last:
        means = last.means + _SETTLING * (means - last.means)
    shown = (means // _COLOUR_STEP + 0.5) * _COLOUR_STEP
    if last:  # A mean that hovers between two steps must not flicker.
        shown = np.where(abs(means - last.shown) < _COLOUR_STEP, last.shown, shown)
    return face.cache.keep(_COLOURS, _Colours(means, shown, weakref.ref(picture))).shown


def _veils(ovals: Sequence[_Oval], colours: np.ndarray) -> list[Layer]:
    """Where veils overlap each has the same blend of their colours, so they merge into one."""
    centres, radii = np.reshape(ovals, (-1, 2, 2)).transpose(1, 0, 2)
    veils = []
    for oval in ovals:
        reach = _RIM * oval.radii.max()
        near = (abs(centres - oval.centre) < _RIM * radii + reach).all(1)
        # For each neighbour, where this veil's columns and rows lie in its oval.
        offsets = (oval.centre - centres[near])[..., None] + reach * _CELL_PLACES
        x, y = (offsets / radii[near, :, None]).transpose(1, 0, 2)
        weights = np.exp(-4 * (x[:, None] ** 2 + y[:, :, None] ** 2))[..., None] + 1e-30
        fields = _halves(y)[:, None] @ colours[near].transpose(0, 3, 1, 2)
        fields = (fields @ _halves(x).transpose(0, 2, 1)[:, None]).transpose(0, 2, 3, 1)
        pixels = ((weights * fields).sum(0) / weights.sum(0)).round().astype(np.uint8, order="C")
        scale = _COLOUR_CELLS / (2 * reach)
        shift = (_COLOUR_CELLS - 1) / 2 - scale * oval.centre
        alpha = _alpha(*np.ceil(_ALPHA_CELLS * oval.radii / oval.radii.max()).astype(int).tolist())
        veils.append(Layer(pixels, alpha, np.array([[scale, 0, shift[0]], [0, scale, shift[1]]])))
    return veils


def _halves(places: np.ndarray) -> np.ndarray:
    """For places from -1 to 1 along an oval, the shares of its first and second half's colour."""
    second = 0.5 + 0.5 * np.tanh(2 * places)
    return np.stack([1 - second, second], -1)


@lru_cache(256)
def _alpha(width_cells: int, height_cells: int) -> np.ndarray:
    axis = np.arange(_ALPHA_CELLS) - (_ALPHA_CELLS - 1) / 2
    radius = 2 * np.hypot(axis[None] / width_cells, axis[:, None] / height_cells)
    ramp = ((1 - radius) / (1 - 1 / _RIM)).clip(0, 1)
    return (ramp * ramp * (3 - 2 * ramp)).astype(np.float32)
