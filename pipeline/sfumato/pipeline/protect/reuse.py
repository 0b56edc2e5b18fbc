"""Gives a track its last crop again, for as long as a new one would be all but the same."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import Dressed, Masked, NewHead
from sfumato.runtime.backend import Buffer

# Between embeddings. Lower, matching on video falls. Two people come nowhere near it.
SAME_VIEW_COSINE = 0.96

Hide = Callable[[Kit, Sequence[Dressed]], Sequence[NewHead | Masked]]


@dataclass(frozen=True, eq=False, repr=False)
class Drawing:
    """What a crop was drawn from. A virtual face has one look, and so one mode and one key."""

    virtual: Buffer
    embedding: np.ndarray
    refined: bool
    crop: np.ndarray | None = None

    @classmethod
    def of(cls, face: Dressed) -> "Drawing":
        refined = face.subject.face.picture.options.refines_faces
        return cls(face.inputs["crop"], face.subject.embedding, refined)

    def serves(self, wanted: "Drawing") -> bool:
        alike = self.embedding.dot(wanted.embedding) > SAME_VIEW_COSINE
        return alike and self.virtual is wanted.virtual and self.refined == wanted.refined


def sparing(hide: Hide, kit: Kit, faces: Sequence[Dressed]) -> list[NewHead | Masked]:
    """`hide`, for the faces that no earlier crop of their track serves, in this batch or before."""
    latest: dict[int, Drawing] = {}
    fresh: dict[Drawing, Dressed] = {}
    drawings = []
    for face in faces:
        memory, wanted = face.subject.face.memory, Drawing.of(face)
        kept = latest.get(id(memory)) or memory.recall(Drawing)
        if not (kept and _lasts(face) and kept.serves(wanted)):
            kept, fresh[wanted] = wanted, face
        if _lasts(face):
            latest[id(memory)] = kept
        drawings.append(kept)
    drawn = dict(zip(fresh, hide(kit, list(fresh.values())), strict=True))
    outcomes: list[NewHead | Masked] = []
    for face, drawing in zip(faces, drawings, strict=True):
        new = drawn.get(drawing)
        crop = new.crop if isinstance(new, NewHead) else drawing.crop
        if crop is None:
            outcomes.append(Masked(face.subject.face))
            continue
        if _lasts(face):
            face.subject.face.memory.keep(replace(drawing, crop=crop))
        outcomes.append(NewHead(face.subject, crop.copy(), face.inputs))  # Callers may write to it.
    return outcomes


def _lasts(face: Dressed) -> bool:
    """A blend holds pixels of its own frame."""
    picture = face.subject.face.picture
    return not picture.still and picture.options.strength == 1
