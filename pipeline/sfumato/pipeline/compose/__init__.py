"""`Protected` and `Masked` faces in; crops, or the frame, out.

Only the kinds of `Protected` that are named here are ever drawn. Anything else is masked.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from sfumato.pipeline.compose import heads
from sfumato.pipeline.compose.masks import mask
from sfumato.pipeline.compose.retouched import cover_neighbours, retouch_frame
from sfumato.pipeline.geometry import clip_box
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.options import Output
from sfumato.pipeline.picture import Picture
from sfumato.pipeline.protect.faces import Masked, NewHead, Outcome, Retouched
from sfumato.pipeline.results import Face, Reason, Result, Status
from sfumato.runtime.backend import Buffer


def compose(kit: Kit, pictures: Mapping[Picture, Sequence[Outcome]]) -> list[Result]:
    in_scenes = [
        face
        for picture, faces in pictures.items()
        for face in faces
        if picture.shows_scene and isinstance(face, NewHead)
    ]
    fitted: dict[Outcome, Outcome] = dict(
        zip(in_scenes, kit.each(heads.fit, in_scenes, lambda head: Masked(head.face)), strict=True)
    )
    results = [
        _result(kit, picture, [fitted.get(face, face) for face in faces])
        for picture, faces in pictures.items()
    ]
    kit.lap("compose")
    for result in results:
        result.timings_ms.update(kit.timings_ms)
    return results


def _scene(kit: Kit, picture: Picture, faces: Sequence[Outcome]) -> Buffer:
    """Every real head is erased or masked before any new one is drawn, nearest last."""
    if any(isinstance(face, Retouched) for face in faces):
        return retouch_frame(kit, picture, faces)
    canvas = kit.backend.copy(picture.frame)
    new = [face for face in faces if isinstance(face, heads.Fitted)]
    new.sort(key=lambda head: head.face.detection.box[2:].prod())
    for head in new:
        heads.erase(kit, canvas, head)
    for face in faces:
        if not isinstance(face, heads.Fitted):
            mask(kit, canvas, picture.size, face.face.detection.box)
    for head in new:
        heads.draw(kit, canvas, head)
    return canvas


def _result(kit: Kit, picture: Picture, faces: Sequence[Outcome]) -> Result:
    whole = picture.options.output is Output.FRAME
    needs_scene = whole or any(isinstance(face, heads.Fitted) for face in faces)
    canvas = _scene(kit, picture, faces) if needs_scene else None

    def crop(face: NewHead | Retouched) -> np.ndarray:
        if isinstance(face, Retouched):
            return cover_neighbours(kit, face, face.crop, faces)
        if isinstance(face, heads.Fitted):
            return kit.backend.download(heads.crop_in_scene(kit, canvas, face))
        return face.crop

    def report(outcome: Outcome) -> Face:
        face, shown = outcome.face, isinstance(outcome, NewHead | Retouched)
        reason = outcome.reason if isinstance(outcome, Masked) else Reason.MODEL_FAULT
        if (
            not shown
            and reason in (Reason.MODEL_FAULT, Reason.TOO_TURNED)
            and not isinstance(face.reading, Reason)
        ):
            face.memory.clear()  # The fault may lie in what was kept.
        members = outcome.member_crops if isinstance(outcome, Retouched) else ()
        return Face(
            box=clip_box(face.detection.box, picture.size),
            status=Status.PROTECTED if shown else Status.MASKED,
            reason=None if shown else reason,
            track=face.number,
            score=face.detection.score,
            crop=crop(outcome) if shown and not whole else None,
            member_crops=tuple(cover_neighbours(kit, outcome, one, faces) for one in members),
        )

    frame = kit.backend.download(canvas) if whole else None
    return Result(faces=tuple(map(report, faces)), frame=frame)
