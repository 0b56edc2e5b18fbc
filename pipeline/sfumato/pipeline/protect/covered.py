"""Masks a face whose eyes and mouth are both covered. It has a shape, but matches nobody."""

from collections.abc import Sequence

import numpy as np

from sfumato.pipeline.cache import Lookup, ReusePolicy
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import Masked, Subject, real_crops
from sfumato.pipeline.results import Reason

_CLEAR_QUALITY = 0.75  # No covered face is rated so well.
# Top, bottom, left and right, as shares of the crop.
_Part = tuple[float, float, float, float]
_BROW, _EYES, _MOUTH = (0.28, 0.41, 0.34, 0.66), (0.43, 0.52, 0.31, 0.69), (0.59, 0.81, 0.37, 0.63)
_OVER_EYES, _OVER_MOUTH = 0.15, 0.5  # The parser's mean chance that a thing is in front.
_DARK_LENS = 0.3  # Of the brow's lightness. The parser takes most sunglasses for part of a face.
_SAME_COVER_COSINE = 0.85  # To cover or bare a part of a face moves its embedding further.

_COVERED = ReusePolicy[np.ndarray, bool](
    "whether it is covered", lambda kept, embedding: bool(kept @ embedding > _SAME_COVER_COSINE)
)


def unless_covered(kit: Kit, subjects: Sequence[Subject]) -> list[Subject | Masked]:
    """A caller vouches for the view of a face that it has given."""
    doubted = [
        s for s in subjects if s.face.detection.quality < _CLEAR_QUALITY and not s.face.given
    ]
    lookup = Lookup(_COVERED)
    for subject in doubted:
        lookup.add(subject.face.cache, subject.embedding)
    new = [doubted[row] for row in lookup.missing]
    covered = dict(zip(doubted, lookup.fill(_read(kit, new) if new else ()), strict=True))
    return [Masked(s.face, Reason.POOR_VIEW) if covered.get(s) else s for s in subjects]


def _read(kit: Kit, subjects: Sequence[Subject]) -> list[bool]:
    crops = real_crops(kit, subjects, kit.framing.parser_px)
    front = kit.run(kit.setup.scene_parser, crop=crops)["front"]
    return list(map(_is_covered, *kit.backend.download_all([crops, front])))


def _is_covered(crop: np.ndarray, front: np.ndarray) -> bool:
    grey = crop.mean(0) + 1
    dark = np.median(_cut(grey, _EYES)) < _DARK_LENS * np.percentile(_cut(grey, _BROW), 75)
    no_eyes = dark or _cut(front[0], _EYES).mean() > _OVER_EYES
    return bool(no_eyes and _cut(front[0], _MOUTH).mean() > _OVER_MOUTH)


def _cut(square: np.ndarray, part: _Part) -> np.ndarray:
    top, bottom, left, right = (round(share * len(square)) for share in part)
    return square[top:bottom, left:right]
