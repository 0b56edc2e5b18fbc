"""The search of a bundle that has no verifier. Its detector knows only upright faces."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sfumato.pipeline.find.detections import FAINT_SCORE, Detection, faces_of, suppress
from sfumato.pipeline.find.tiles import scan
from sfumato.pipeline.geometry import invert
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.picture import Picture

_UPRIGHT_SCORE = 0.905  # Upside-down faces score up to 0.9, so below this a still is tried turned.
_LARGEST_FACE_PX = 380  # The detector sees larger ones only at a coarser level.
# At a still's coarser levels, smaller finds are false and draw large masks. Streams keep them:
# there they cover heads that the finer level misses.
_COARSE_FACE_PX = 40
_WHOLE_SCORE, _PART_SCORE = 0.9, 0.8  # The least for a large face; the most for a piece of it.
_HALF_QUALITY_PX = 16


def with_quality(face: Detection) -> Detection:
    """A rough one, from the score and the size."""
    side = float(face.box[2:].max())
    return replace(face, quality=face.score * side / (side + _HALF_QUALITY_PX))


def _scan(kit: Kit, passes: Sequence[tuple[Picture, int]]) -> list[list[Detection]]:
    """The candidates for each picture and turn, in the picture's own pixels."""
    found: list[list[Detection]] = [[] for _ in passes]
    for run in scan(kit, passes, _LARGEST_FACE_PX, FAINT_SCORE):
        for row, (number, tile) in enumerate(zip(run.numbers, run.tiles, strict=True)):
            least_px = _COARSE_FACE_PX if tile.coarse and passes[number][0].still else 0
            for face in faces_of(run.cells, row):
                x, y = face.box[:2] + face.box[2:] / 2
                left, top, right, bottom = tile.own
                if face.box[2:].max() > least_px and left <= x < right and top <= y < bottom:
                    found[number].append(with_quality(face.moved(invert(tile.transform))))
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
