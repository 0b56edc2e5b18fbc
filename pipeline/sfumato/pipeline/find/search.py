"""Finds the faces in a batch of pictures, over scales and quarter turns."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sfumato.pipeline.find.detections import STRIDES, Detection, decode, suppress
from sfumato.pipeline.geometry import invert, quarter_turn
from sfumato.pipeline.kit import Kit, chunks
from sfumato.pipeline.picture import Picture
from sfumato.runtime.backend import Buffer
from sfumato.runtime.errors import ModelError

FAINT_SCORE = 0.2  # Enough to continue a track, but not to start one.
_UPRIGHT_SCORE = 0.905  # Upside-down faces score up to 0.9, so below this a still is tried turned.
_MOST_PIXELS = {True: 6_000_000, False: 2_100_000}  # For stills, and for streams.
_STREAM_SCALE = 0.75
_LARGEST_FACE_PX = 380  # The detector sees larger ones only at a coarser level.
_LEVEL_STEP = 4
# At a still's coarser levels, smaller finds are false and draw large masks. Streams keep them:
# there they cover heads that the finer level misses.
_COARSE_FACE_PX = 40
_WHOLE_SCORE, _PART_SCORE = 0.9, 0.8  # The least for a large face; the most for a piece of it.


class _View(NamedTuple):
    """One scale of one pass. Finds of `least_px` or less in it are dropped."""

    number: int
    frame: Buffer
    transform: np.ndarray
    least_px: int


def _scales(picture: Picture) -> list[float]:
    width, height = picture.size
    scale = min(1.0, math.sqrt(_MOST_PIXELS[picture.still] / (width * height)))
    if not picture.still and min(width, height) >= 480:
        scale = min(scale, _STREAM_SCALE)
    scales = [scale]
    while min(width, height) * scales[-1] > _LARGEST_FACE_PX:
        scales.append(scales[-1] / _LEVEL_STEP)
    return scales


def _scan(kit: Kit, passes: Sequence[tuple[Picture, int]]) -> list[list[Detection]]:
    """The candidates for each picture and turn, in the picture's own pixels."""
    by_size: dict[tuple[int, ...], list[_View]] = defaultdict(list)
    for index, (picture, degrees) in enumerate(passes):
        for coarseness, scale in enumerate(_scales(picture)):
            transform, extent = quarter_turn(picture.size, degrees, scale)
            padded = tuple(-(-side // STRIDES[-1]) * STRIDES[-1] for side in extent)
            least_px = _COARSE_FACE_PX if picture.still and coarseness else 0
            by_size[padded].append(_View(index, picture.frame, transform, least_px))
    found: list[list[Detection]] = [[] for _ in passes]
    for (width, height), views in by_size.items():
        # Large pictures go one at a time, which bounds memory.
        for batch in chunks(views, max(1, kit.backend.max_batch * 320 * 320 // (width * height))):
            frames, transforms = [v.frame for v in batch], [v.transform for v in batch]
            outputs = kit.run(
                "detector", image=kit.backend.warp(frames, transforms, (width, height), True)
            )
            maps = kit.download_all([outputs[f"map{stride}"] for stride in STRIDES])
            if not all(np.isfinite(level).all() for level in maps):
                raise ModelError("the detector returned values that are not finite")
            for row, view in enumerate(batch):
                faces = decode([level[row] for level in maps], FAINT_SCORE)
                faces = [face for face in faces if face.box[2:].max() > view.least_px]
                found[view.number] += [face.moved(invert(view.transform)) for face in faces]
    return found


def _best(faces: Sequence[Detection]) -> float:
    return max((face.score for face in faces), default=0.0)


def _is_part(face: Detection, whole: Detection) -> bool:
    """Whether `face` is a piece of one too large for the level that found it.

    Its landmarks must all lie on the large face, so that what hides that one hides them too.
    """
    radii = whole.box[2:] / 2
    offsets = (face.landmarks_xy - whole.box[:2] - radii) / radii
    return face.score < _PART_SCORE and bool(np.hypot(*offsets.T).max() < 1)


def _without_parts(faces: list[Detection]) -> list[Detection]:
    wholes = [f for f in faces if f.score >= _WHOLE_SCORE and f.box[2:].max() > _LARGEST_FACE_PX]
    return [face for face in faces if not any(_is_part(face, whole) for whole in wholes)]


def find_faces(kit: Kit, pictures: Sequence[Picture]) -> list[list[Detection]]:
    """For each picture its faces down to `FAINT_SCORE`, best first."""
    found = _scan(kit, [(picture, picture.options.rotation) for picture in pictures])
    for picture, faces in zip(pictures, found, strict=True):
        if picture.still and _best(faces) < _UPRIGHT_SCORE:
            turns = [
                (picture, (picture.options.rotation + degrees) % 360) for degrees in (90, 180, 270)
            ]
            turned = max(_scan(kit, turns), key=_best)
            if _best(turned) > _best(faces) + 0.02:
                faces += turned
    return [
        _without_parts(suppress(faces)) if picture.still else suppress(faces)
        for picture, faces in zip(pictures, found, strict=True)
    ]
