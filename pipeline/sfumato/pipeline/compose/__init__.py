"""`Protected` and `Masked` faces in; crops, or the frame, out.

Only the kinds of `Protected` that are named here are ever drawn. Anything else is masked.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from sfumato.pipeline.compose import heads
from sfumato.pipeline.compose.masks import mask
from sfumato.pipeline.compose.placing import Placing
from sfumato.pipeline.compose.plate import Plate, observe
from sfumato.pipeline.compose.retouched import cover_neighbours, retouch_frame
from sfumato.pipeline.find.fields import rewoven
from sfumato.pipeline.find.search import in_second_field
from sfumato.pipeline.geometry import clip_box
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.options import Output
from sfumato.pipeline.picture import Picture
from sfumato.pipeline.protect.faces import Masked, NewHead, Outcome, Retouched
from sfumato.pipeline.protect.modes import MODES
from sfumato.pipeline.results import Face, Reason, Result, Status
from sfumato.pipeline.track import Moment, Tracked
from sfumato.runtime.backend import Buffer


def compose(kit: Kit, moments: Mapping[Moment, Sequence[Outcome]]) -> list[Result]:
    placings, plates = [], dict[Moment, Plate]()
    for moment, faces in moments.items():
        picture = moment.picture
        if picture.shows_scene and MODES[picture.options.mode].new_head:
            plates |= {} if picture.still else {moment: observe(kit, moment)}
            placings += [Placing.of(face, moment) for face in faces if isinstance(face, NewHead)]
    fitted = heads.fit(kit, placings, plates)
    pictures = {m.picture: [fitted.get(f, f) for f in faces] for m, faces in moments.items()}
    whole = [picture for picture in pictures if picture.options.output is Output.FRAME]
    canvases = [_scene(kit, picture, pictures[picture]) for picture in whole]
    frames = {
        picture: _as_given(kit, picture, pictures[picture], frame)
        for picture, frame in zip(whole, kit.backend.download_all(canvases), strict=True)
    }
    results = [
        Result(faces=_reports(kit, picture, faces), frame=frames.get(picture))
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
        kit.pause()
        head.backdrop.paint_in(kit, picture, canvas)
    masked = [face.face for face in faces if not isinstance(face, heads.Fitted)]
    mask(kit, canvas, picture.size, np.eye(2, 3), masked, [head.face for head in new])
    for head in new:
        for patch in head.patches:
            patch.paint_in(kit, picture, canvas)
    return canvas


def _as_given(
    kit: Kit, picture: Picture, faces: Sequence[Outcome], frame: np.ndarray
) -> np.ndarray:
    """Undoes what was done to the picture so that its faces could be found."""
    if picture.combed is not None:
        found = [*(face.face.detection for face in faces), *in_second_field(kit, picture)]
        frame = rewoven(picture, frame, [face.box for face in found])
    return np.ascontiguousarray(frame[:, picture.margin_px :][:, : picture.period_px])


def _reports(kit: Kit, picture: Picture, faces: Sequence[Outcome]) -> tuple[Face, ...]:
    whole = picture.options.output is Output.FRAME
    needs_scene = not whole and any(isinstance(face, heads.Fitted) for face in faces)
    canvas = _scene(kit, picture, faces) if needs_scene else None
    reports = []
    for face in faces:
        if isinstance(face, Retouched):
            crop = None if whole else cover_neighbours(kit, face, face.crop, faces)
            members = tuple(cover_neighbours(kit, face, one, faces) for one in face.member_crops)
            reports.append(_report(face.face, None, crop, members))
        elif isinstance(face, heads.Fitted):
            crop = None if whole else heads.crop_in_scene(kit, canvas, face)
            reports.append(_report(face.face, None, crop))
        elif isinstance(face, NewHead) and not picture.shows_scene:
            reports.append(_report(face.face, None, face.crop.copy()))  # Its track keeps it.
        else:
            reason = face.reason if isinstance(face, Masked) else Reason.MODEL_FAULT
            if reason is Reason.MODEL_FAULT:
                face.face.cache.clear()  # The fault may lie in what was kept.
            reports.append(_report(face.face, reason))
    return tuple(reports)


def _report(
    face: Tracked,
    reason: Reason | None,
    crop: np.ndarray | None = None,
    member_crops: tuple[np.ndarray, ...] = (),
) -> Face:
    picture = face.picture
    box = face.detection.box - (picture.margin_px, 0, 0, 0)
    return Face(
        box=clip_box(box, (picture.period_px, picture.size[1])),
        status=Status.MASKED if reason else Status.PROTECTED,
        reason=reason,
        track=face.number,
        score=face.detection.score,
        quality=face.detection.quality,
        crop=crop,
        member_crops=member_crops,
    )
