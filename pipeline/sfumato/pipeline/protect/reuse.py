"""Gives a track its last crop again, for as long as a new one would be all but the same."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sfumato.pipeline.cache import Cache, Lookup, ReusePolicy
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import Masked, NewHead, PosedFace, VirtualFace

# Between a track's mean embedding and the one that was drawn.
SAME_VIEW_COSINE = 0.93

Hide = Callable[[Kit, Sequence[PosedFace]], Sequence[NewHead | Masked]]


class _Source(NamedTuple):
    """What a crop is drawn from. A seed stands for one look, and so one mode and one key."""

    seed: bytes
    virtual: int
    refined: bool
    embedding: np.ndarray

    @classmethod
    def of(cls, posed: PosedFace) -> "_Source":
        subject = posed.subject
        refined = subject.face.picture.options.refines_faces
        return cls(subject.seed, posed.virtual.serial, refined, subject.embedding)

    def serves(self, new: "_Source") -> bool:
        return self[:3] == new[:3] and bool(self.embedding.dot(new.embedding) > SAME_VIEW_COSINE)


class _Crop(NamedTuple):
    """A `NewHead` without its subject, which holds a frame."""

    pixels: np.ndarray
    virtual: VirtualFace
    serial: int


_CROP = ReusePolicy[_Source, _Crop]("crop", _Source.serves)


def reusing(hide: Hide, kit: Kit, faces: Sequence[PosedFace]) -> list[NewHead | Masked]:
    """`hide`, for the faces that no earlier crop of their track serves, in this batch or before."""
    lookup = Lookup(_CROP)
    for face in faces:
        lookup.add(face.subject.face.cache if _lasts(face) else Cache(), _Source.of(face))
    heads = kit.each(hide, [faces[row] for row in lookup.missing])
    new = [_Crop(h.crop, h.virtual, h.serial) if isinstance(h, NewHead) else None for h in heads]
    return [
        NewHead(face.subject, crop.pixels, crop.virtual, serial=crop.serial)
        if crop
        else Masked(face.subject.face)
        for face, crop in zip(faces, lookup.fill(new), strict=True)
    ]


def _lasts(face: PosedFace) -> bool:
    """A blend holds pixels of its own frame."""
    picture = face.subject.face.picture
    return not picture.still and picture.options.strength == 1
