"""What the parser sees of a real head that is to be replaced in its scene."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from sfumato.pipeline.cache import Lookup, ReusePolicy, new_serial
from sfumato.pipeline.compose.front import may_be_in_front
from sfumato.pipeline.compose.shapes import must_go, room_for
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import NewHead, Outcome, Subject, real_crops
from sfumato.pipeline.regions import Region, while_unchanged
from sfumato.runtime.alignment import HEAD_VIEW
from sfumato.runtime.backend import Buffer

_FEATURES = 0.62, 0.42  # From the brows to under the lips.
# In a crop that spans fewer pixels, the same change is a smaller movement, and more of it is noise.
_EXACT_PX, _MOST_SLACK = 224, 1.8
_Maps = dict[str, np.ndarray]


class ParsedFace(NamedTuple):
    """Maps over the crop, but `must_go`, which is over the head's view."""

    serial: int
    must_go: np.ndarray
    layout: np.ndarray
    marks: np.ndarray
    front: np.ndarray


class Outline(NamedTuple):
    """Maps over the head's view."""

    serial: int
    room: np.ndarray
    cover: np.ndarray
    wide_front: np.ndarray


class _Request(NamedTuple):
    subject: Subject
    face: bool
    head: bool


# A face is parsed at a change as small as a lip's, and a head outlined at one of its hair.
PARSED_FACE: ReusePolicy[Region, ParsedFace] = while_unchanged("parsed face", 0.16, frames=3)
OUTLINE: ReusePolicy[Region, Outline] = while_unchanged("outline", 0.16, frames=4)


def parse(kit: Kit, outcomes: Sequence[Outcome]) -> list[tuple[ParsedFace, Outline] | None]:
    """One answer for each `NewHead`. Any other face loses what was parsed of it before."""
    faces, heads, subjects = Lookup(PARSED_FACE), Lookup(OUTLINE), []
    for outcome in outcomes:
        cache = outcome.face.cache
        if isinstance(outcome, NewHead):
            subjects.append(outcome.subject)
            faces.add(cache, _region(kit, outcome.subject, *_FEATURES))
            heads.add(cache, _region(kit, outcome.subject, 0.5, HEAD_VIEW))
        else:
            cache.pop(PARSED_FACE, None)
            cache.pop(OUTLINE, None)
    near, wide = _readings(kit, subjects, faces.missing, heads.missing)
    near, wide = faces.fill(near), heads.fill(wide)
    # A gap that is left for a hand would show the real face once the hand had moved.
    kept = (row for row in range(len(near)) if row not in faces.missing)
    again = [row for row in kept if _has_gap(near[row], wide[row])]
    for row, face in zip(again, _readings(kit, subjects, again, [])[0], strict=True):
        near[row] = face
    return [(face, head) if face and head else None for face, head in zip(near, wide, strict=True)]


def _has_gap(face: ParsedFace | None, head: Outline | None) -> bool:
    return bool(face and head and may_be_in_front(face.front, head.wide_front))


def _readings(
    kit: Kit, subjects: Sequence[Subject], faces: Sequence[int], heads: Sequence[int]
) -> tuple[list[ParsedFace | None], list[Outline | None]]:
    """Of these rows' `faces`, and of those rows' `heads`."""
    rows = sorted({*faces, *heads})
    pairs = kit.each(_read, [_Request(subjects[row], row in faces, row in heads) for row in rows])
    read = {row: pair or (None, None) for row, pair in zip(rows, pairs, strict=True)}
    return [read[row][0] for row in faces], [read[row][1] for row in heads]


def _read(kit: Kit, requests: Sequence[_Request]) -> list[tuple[ParsedFace | None, Outline | None]]:
    """The parser's maps of each face and each head, if they were asked for and are sound."""
    side = kit.framing.parser_px
    faces = [request.subject for request in requests if request.face]
    heads = [request.subject for request in requests if request.head]
    parsed, outlined = maps_of(
        kit,
        kit.run(kit.setup.scene_parser, crop=real_crops(kit, faces, side)) if faces else {},
        kit.run("outline", head=real_crops(kit, heads, side, HEAD_VIEW)) if heads else {},
    )
    near = (
        ParsedFace(new_serial(), must_go(m["layout"]), **m) if _is_sound(m) else None
        for m in parsed
    )
    wide = (
        Outline(new_serial(), room_for(m["cover"]), **m) if _is_sound(m) else None for m in outlined
    )
    return [(next(near) if r.face else None, next(wide) if r.head else None) for r in requests]


def _is_sound(maps: _Maps) -> bool:
    return is_finite(*maps.values())


def _region(kit: Kit, subject: Subject, down: float, width: float) -> Region:
    """A square of the crop's middle column. `down` and `width` are shares of the crop's side."""
    factor, _, shift = map(complex, *subject.to_crop.tolist())
    side = kit.framing.crop_px
    centre = complex(0.5, down) * (side - 1)
    slack = min(max(_EXACT_PX * abs(factor) / side, 1), _MOST_SLACK)
    return Region(
        subject.face.picture.image, (centre - shift) / factor, width * side / factor, slack=slack
    )


def is_finite(*arrays: np.ndarray) -> bool:
    return math.isfinite(sum(array.sum() for array in arrays))


def maps_of(kit: Kit, *runs: Mapping[str, Buffer]) -> list[list[_Maps]]:
    """The rows of each run's outputs, in one download."""
    names = [[name for name in run if name != "pose"] for run in runs]
    buffers = [run[name] for run, own in zip(runs, names, strict=True) for name in own]
    arrays = iter(kit.backend.download_all(buffers))
    return [
        [
            dict(zip(own, map(np.squeeze, row), strict=True))
            for row in zip(*islice(arrays, len(own)), strict=True)
        ]
        for own in names
    ]
