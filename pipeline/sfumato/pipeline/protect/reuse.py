"""Gives a track its last crop again, for as long as a new one would be all but the same."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import Dressed, Masked, NewHead
from sfumato.pipeline.track.memory import Memory
from sfumato.runtime.backend import Buffer

# Between embeddings. Lower, matching on video falls. Two people come nowhere near it.
SAME_VIEW_COSINE = 0.96
# Down to this, which is as far from two people, the old crop serves for one frame more while the
# new one is drawn aside. It is always one, however long that takes, so that a rerun repeats.
_NEAR_VIEW_COSINE = 0.85
# A face that has grown by this much is a better view, and its old crop would match worse.
_NEARER = 1.1

Hide = Callable[[Kit, Sequence[Dressed]], Sequence[NewHead | Masked]]


class Drawing:
    """A crop, and what it is drawn from. A virtual face has one look, and so one mode and one key.

    `coming` gives the crop while it is being drawn aside.
    """

    def __init__(self, face: Dressed) -> None:
        self.inputs, self.embedding = face.inputs, face.subject.embedding
        self.refined = face.subject.face.picture.options.refines_faces
        self.height_px = face.subject.face.detection.box[3]
        self.crop: np.ndarray | None = None
        self.coming: Callable[[], np.ndarray | None] | None = None

    def is_like(self, face: Dressed, cosine: float, *virtuals: Buffer) -> bool:
        return (
            self.embedding.dot(face.subject.embedding) > cosine
            and any(self.inputs["crop"] is virtual for virtual in virtuals)
            and self.refined == face.subject.face.picture.options.refines_faces
        )


def sparing(hide: Hide, kit: Kit, faces: Sequence[Dressed]) -> list[NewHead | Masked]:
    """`hide`, for the faces that no earlier crop of their track serves, in this batch or before."""
    fresh: dict[Drawing, Dressed] = {}
    shown = []
    for face in faces:
        memory = face.subject.face.memory if _lasts(face) else Memory()
        drawing, virtual = memory.recall(Drawing), face.inputs["crop"]
        # A crop for a passing virtual face would wait for the next one, and then be drawn again.
        least = _NEAR_VIEW_COSINE if face.passing else SAME_VIEW_COSINE
        if not (drawing and drawing.is_like(face, least, virtual)):
            fresh[new := memory.keep(Drawing(face))] = face
            near = drawing and drawing.is_like(face, _NEAR_VIEW_COSINE, virtual, face.after)
            nearer = drawing and new.height_px > _NEARER * drawing.height_px
            # Refining takes too long to be waited for without a pause.
            drawing = drawing if drawing and near and not (nearer or new.refined) else new
        shown.append(drawing)
    _start(hide, kit, fresh, at_once=not fresh.keys().isdisjoint(shown))
    return [_outcome(kit, face, drawing) for face, drawing in zip(faces, shown, strict=True)]


def _start(hide: Hide, kit: Kit, fresh: Mapping[Drawing, Dressed], at_once: bool) -> None:
    if at_once:
        for drawing, crop in zip(fresh, _crops(hide, list(fresh.values()), kit), strict=True):
            drawing.crop = crop
    elif fresh:
        faces = [replace(face, subject=face.subject.detached()) for face in fresh.values()]
        calls = kit.aside(partial(_crops, hide, faces), len(faces))
        for drawing, coming in zip(fresh, calls, strict=True):
            drawing.coming = coming


def _crops(hide: Hide, faces: Sequence[Dressed], kit: Kit) -> list[np.ndarray | None]:
    return [head.crop if isinstance(head, NewHead) else None for head in kit.each(hide, faces)]


def _outcome(kit: Kit, face: Dressed, drawing: Drawing) -> NewHead | Masked:
    if drawing.coming:
        kit.pause()
        drawing.crop, drawing.coming = drawing.coming(), None
    if drawing.crop is None:
        return Masked(face.subject.face)
    return NewHead(face.subject, drawing.crop, drawing.inputs)


def _lasts(face: Dressed) -> bool:
    """A blend holds pixels of its own frame."""
    picture = face.subject.face.picture
    return not picture.still and picture.options.strength == 1
