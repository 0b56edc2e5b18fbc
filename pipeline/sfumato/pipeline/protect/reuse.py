"""Gives a track its last crop again, for as long as a new one would be all but the same."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from sfumato.pipeline.cache import Cache, Lookup, ReusePolicy, new_serial
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import Masked, NewHead, PosedFace, VirtualFace

# Between embeddings. Lower, matching on video falls. Two people come nowhere near it.
SAME_VIEW_COSINE = 0.96
# Down to this, which is as far from two people, the old crop serves for one frame more while the
# new one is drawn aside. It is always one, however long that takes, so that a rerun repeats.
_NEAR_VIEW_COSINE = 0.85
# A face that has grown by this much is a better view, and its old crop would match worse.
_NEARER = 1.1

Hide = Callable[[Kit, Sequence[PosedFace]], Sequence[NewHead | Masked]]


class _Source(NamedTuple):
    """What a crop is drawn from. A seed stands for one look, and so one mode and one key."""

    seed: bytes
    virtual: int
    embedding: np.ndarray
    refined: bool
    height_px: float

    @classmethod
    def of(cls, posed: PosedFace) -> "_Source":
        subject, face = posed.subject, posed.subject.face
        refined, height_px = face.picture.options.refines_faces, face.detection.box[3]
        return cls(subject.seed, posed.virtual.serial, subject.embedding, refined, height_px)

    def is_like(self, new: "_Source", cosine: float) -> bool:
        same = (self.seed, self.refined) == (new.seed, new.refined)
        return same and bool(self.embedding.dot(new.embedding) > cosine)

    def serves(self, posed: PosedFace) -> bool:
        # A crop for a passing virtual face would wait for the next one, and then be drawn again.
        least, new = _NEAR_VIEW_COSINE if posed.passing else SAME_VIEW_COSINE, _Source.of(posed)
        return self.virtual == new.virtual and self.is_like(new, least)

    def serves_once_more(self, posed: PosedFace) -> bool:
        new = _Source.of(posed)
        return (
            self.virtual in (new.virtual, posed.previous)
            and self.is_like(new, _NEAR_VIEW_COSINE)
            and new.height_px <= _NEARER * self.height_px
            and not new.refined  # Refining takes too long to be waited for without a pause.
        )


class _Crop:
    """`coming` gives the pixels while they are being drawn aside. They are `None` after a fault."""

    def __init__(
        self,
        virtual: VirtualFace,
        pixels: np.ndarray | None = None,
        coming: Callable[[], np.ndarray | None] | None = None,
    ) -> None:
        self.virtual, self.serial = virtual, new_serial()
        self._pixels, self._coming = pixels, coming

    def pixels(self, kit: Kit) -> np.ndarray | None:
        if self._coming:
            kit.pause()
            self._pixels, self._coming = self._coming(), None  # The call holds real faces' views.
        return self._pixels


CROP = ReusePolicy[PosedFace, _Crop]("crop", _Source.serves, kept=_Source.of)


def reusing(hide: Hide, kit: Kit, faces: Sequence[PosedFace]) -> list[NewHead | Masked]:
    """`hide`, for the faces that no earlier crop of their track serves, in this batch or before."""
    lookup, shown = Lookup(CROP), []
    for face in faces:
        cache = face.subject.face.cache if _lasts(face) else Cache()
        old, entry = lookup.kept(cache), lookup.add(cache, face)
        lags = old and entry.uses == 1 and old.source.serves_once_more(face)
        shown.append(old if old and lags else entry)
    due = [faces[row] for row in lookup.missing]
    lookup.fill(_start(hide, kit, due, at_once=any(map(lookup.is_new, shown))) if due else ())
    return [_outcome(kit, face, entry.value) for face, entry in zip(faces, shown, strict=True)]


def _start(hide: Hide, kit: Kit, faces: Sequence[PosedFace], at_once: bool) -> list[_Crop]:
    virtuals = [face.virtual for face in faces]
    if at_once:
        return list(map(_Crop, virtuals, _draw(hide, faces, kit)))
    detached = [replace(face, subject=face.subject.detached()) for face in faces]
    calls = kit.aside(partial(_draw, hide, detached), len(faces))
    return [_Crop(virtual, coming=call) for virtual, call in zip(virtuals, calls, strict=True)]


def _draw(hide: Hide, faces: Sequence[PosedFace], kit: Kit) -> list[np.ndarray | None]:
    return [head.crop if isinstance(head, NewHead) else None for head in kit.each(hide, faces)]


def _outcome(kit: Kit, face: PosedFace, crop: _Crop | None) -> NewHead | Masked:
    if crop is None or (pixels := crop.pixels(kit)) is None:
        return Masked(face.subject.face)
    return NewHead(face.subject, pixels, crop.virtual, serial=crop.serial)


def _lasts(face: PosedFace) -> bool:
    """A blend holds pixels of its own frame."""
    picture = face.subject.face.picture
    return not picture.still and picture.options.strength == 1
