"""Masks a face whose eyes and mouth are both covered. It has a shape, but matches nobody."""

from collections.abc import Sequence

import numpy as np

from sfumato.pipeline.cache import Lookup, ReusePolicy
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.options import Options
from sfumato.pipeline.protect.faces import Masked, Subject, real_crops
from sfumato.pipeline.protect.modes import MODES
from sfumato.pipeline.results import Reason

_CLEAR_QUALITY = 0.75  # No covered face is rated so well.
# Top, bottom, left and right, as shares of the crop.
_Part = tuple[float, float, float, float]
_BROW, _EYES, _MOUTH = (0.28, 0.41, 0.34, 0.66), (0.43, 0.52, 0.31, 0.69), (0.59, 0.81, 0.37, 0.63)
_OVER_EYES, _OVER_MOUTH = 0.15, 0.85  # The parser's mean chance that a thing is in front.
_DARK_LENS = 0.3  # Of the brow's lightness. The parser takes most sunglasses for part of a face.
_SAME_COVER_COSINE = 0.85  # To cover or bare a part of a face moves its embedding further.

_COVERED = ReusePolicy[np.ndarray, bool](
    "whether it is covered", lambda kept, embedding: bool(kept @ embedding > _SAME_COVER_COSINE)
)
_SEEN_BARE = ReusePolicy[None, bool]("whether it has been seen bare")


def unless_covered(kit: Kit, subjects: Sequence[Subject]) -> list[Subject | Masked]:
    """A track that has been seen bare keeps its head. A caller vouches for a face that it gives."""
    doubted = {
        s: s.face.view.embedding
        for s in subjects
        if s.face.view and s.face.detection.quality < _CLEAR_QUALITY
        if not (s.face.given or _was_bare(s))
    }
    lookup = Lookup(_COVERED)
    for subject, embedding in doubted.items():
        lookup.add(subject.face.cache, embedding)
    new = [subject for row, subject in enumerate(doubted) if row in lookup.missing]
    covered = dict(zip(doubted, lookup.fill(_read(kit, new) if new else ()), strict=True))
    answers: list[Subject | Masked] = []
    for subject in subjects:
        if (covered.get(subject) or subject.face.view is None) and not _was_bare(subject):
            answers.append(Masked(subject.face, Reason.POOR_VIEW))
        else:
            subject.face.cache.keep(_SEEN_BARE, True)
            answers.append(subject)
    return answers


def drawn_from_track(options: Options) -> bool:
    """Whether a crop shows nothing of its own frame, so that a track's better views can make it."""
    return MODES[options.mode].new_head and options.strength == 1


def _was_bare(subject: Subject) -> bool:
    return _SEEN_BARE in subject.face.cache and drawn_from_track(subject.face.picture.options)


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
