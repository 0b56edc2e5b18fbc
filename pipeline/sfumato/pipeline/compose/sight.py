"""What the parser sees of a real head that is to be replaced in its scene."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from sfumato.pipeline.compose.front import may_be_in_front
from sfumato.pipeline.compose.shapes import must_go, room_for
from sfumato.pipeline.glimpses import Habit, Place, Sparing
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import Subject, real_crops
from sfumato.runtime.alignment import HEAD_VIEW
from sfumato.runtime.backend import Buffer

SAME_HEAD = Habit("outline", change=0.16, frames=4)
SAME_FEATURES = Habit("features", change=0.16, frames=3)
_FEATURES = 0.62, 0.42  # From the brows to under the lips.
# In a crop that spans fewer pixels, the same change is a smaller movement, and more of it is noise.
_EXACT_PX, _MOST_SLACK = 224, 1.8
_Maps = dict[str, np.ndarray]


class Seen(NamedTuple):
    """An older parser gives none of the last three."""

    cover: np.ndarray
    room: np.ndarray
    layout: np.ndarray
    must_go: np.ndarray
    marks: np.ndarray | None = None
    front: np.ndarray | None = None
    wide_front: np.ndarray | None = None


class _Wish(NamedTuple):
    subject: Subject
    face: bool
    head: bool


def see(kit: Kit, subjects: Sequence[Subject]) -> list[Seen | None]:
    """A face is read at a change as small as a lip's, and a head outlined at one of its hair."""
    faces = Sparing[_Maps](SAME_FEATURES, [_place(kit, one, *_FEATURES) for one in subjects])
    heads = Sparing[_Maps](SAME_HEAD, [_place(kit, one, 0.5, HEAD_VIEW) for one in subjects])
    near, wide = _readings(kit, subjects, faces.rows, heads.rows)
    near, wide = faces.answers(near), heads.answers(wide)
    # A gap that is left for a hand would show the real face once the hand had moved.
    again = [
        row for row in range(len(near)) if row not in faces.rows and _has_gap(near[row], wide[row])
    ]
    for row, face in zip(again, _readings(kit, subjects, again, [])[0], strict=True):
        near[row] = face
    return [
        Seen(**head, **face) if head and face else None
        for head, face in zip(wide, near, strict=True)
    ]


def _has_gap(face: _Maps | None, head: _Maps | None) -> bool:
    return bool(face and head and may_be_in_front(face.get("front"), head.get("wide_front")))


def _readings(
    kit: Kit, subjects: Sequence[Subject], faces: Sequence[int], heads: Sequence[int]
) -> tuple[list[_Maps | None], list[_Maps | None]]:
    """The maps of these rows' `faces`, and of those rows' `heads`."""
    rows = sorted({*faces, *heads})
    pairs = kit.each(_read, [_Wish(subjects[row], row in faces, row in heads) for row in rows])
    read = {row: pair or (None, None) for row, pair in zip(rows, pairs, strict=True)}
    return [read[row][0] for row in faces], [read[row][1] for row in heads]


def _read(kit: Kit, wishes: Sequence[_Wish]) -> list[tuple[_Maps | None, _Maps | None]]:
    """The parser's maps of each face and each head, if they were wished for and are sound."""
    side = kit.framing.parser_px
    faces = [wish.subject for wish in wishes if wish.face]
    heads = [wish.subject for wish in wishes if wish.head]
    parsed, outlined = maps_of(
        kit,
        kit.run("parser", crop=real_crops(kit, faces, side)) if faces else {},
        kit.run("outline", head=real_crops(kit, heads, side, HEAD_VIEW)) if heads else {},
    )
    near = (m | {"must_go": must_go(m["layout"])} if _is_sound(m) else None for m in parsed)
    wide = (m | {"room": room_for(m["cover"])} if _is_sound(m) else None for m in outlined)
    return [(next(near) if w.face else None, next(wide) if w.head else None) for w in wishes]


def _is_sound(maps: _Maps) -> bool:
    return is_finite(*maps.values())


def _place(kit: Kit, subject: Subject, down: float, width: float) -> Place:
    """A square of the crop's middle column. `down` and `width` are shares of the crop's side."""
    factor, _, shift = map(complex, *subject.to_crop.tolist())
    side = kit.framing.crop_px
    centre = complex(0.5, down) * (side - 1)
    slack = min(max(_EXACT_PX * abs(factor) / side, 1), _MOST_SLACK)
    return Place(
        subject.face.picture, (centre - shift) / factor, width * side / factor, slack=slack
    )


def is_finite(*arrays: np.ndarray | None) -> bool:
    return math.isfinite(sum(array.sum() for array in arrays if array is not None))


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
