"""What the parser sees of a real head that is to be replaced in its scene."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from sfumato.pipeline.glimpses import Habit, Place, spared
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import Subject, real_crops
from sfumato.runtime.alignment import HEAD_VIEW
from sfumato.runtime.backend import Buffer

SAME_HEAD = Habit("outline", change=0.16, frames=4)
_Maps = dict[str, np.ndarray]


class Seen(NamedTuple):
    """An older parser gives the first two alone."""

    cover: np.ndarray
    layout: np.ndarray
    marks: np.ndarray | None = None
    front: np.ndarray | None = None
    wide_front: np.ndarray | None = None


def see(kit: Kit, subjects: Sequence[Subject]) -> list[Seen | None]:
    """The face is read in every frame. The head is outlined at any change, as of hair or a hand."""
    side = kit.framing.parser_px
    parsed = kit.run("parser", crop=real_crops(kit, subjects, side))
    faces: list[_Maps] = []

    def outlines(rows: list[int]) -> list[_Maps | None]:
        views = real_crops(kit, [subjects[row] for row in rows], side, HEAD_VIEW)
        faces[:], heads = maps_of(kit, parsed, kit.run("outline", head=views))
        return [maps if is_finite(*maps.values()) else None for maps in heads]

    heads = spared(SAME_HEAD, [_place(kit, subject) for subject in subjects], outlines)
    return [
        Seen(**head, **face) if head and is_finite(*face.values()) else None
        for head, face in zip(heads, faces or maps_of(kit, parsed)[0], strict=True)
    ]


def _place(kit: Kit, subject: Subject) -> Place:
    factor, _, shift = map(complex, *subject.to_crop.tolist())
    side = kit.framing.crop_px
    return Place(
        subject.face.picture,
        ((side - 1) / 2 * (1 + 1j) - shift) / factor,
        HEAD_VIEW * side / factor,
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
