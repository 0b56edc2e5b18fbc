"""Protects one photo once, and prepares every picture of it that is to be judged."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from sfumato.evaluation.lighting import under
from sfumato.evaluation.passing import pass_by
from sfumato.evaluation.settings import Settings
from sfumato.evaluation.views import Detect, View, find_subject, off_centre
from sfumato.media.codec import decode_image, encode_image
from sfumato.pipeline.engine import Engine
from sfumato.pipeline.errors import InputError
from sfumato.pipeline.geometry import overlap
from sfumato.pipeline.job import Job
from sfumato.pipeline.options import Mode, Output
from sfumato.pipeline.results import Face, Status, unwrap

JPEG_QUALITY = 75
_SAME_FACE_OVERLAP = 0.3


@dataclass(eq=False)
class Specimen:
    """One photo's pictures.

    Attributes:
        outcome: `protected`, `unreadable`, `not_detected`, or the reason for a mask.
        views: By variant: `unprotected`, `protected`, `jpeg`, `mirrored`, `virtual`, `member N`,
            `single_frame`, `visit`, `other_key`, `rekeyed`, `enrolled`.
            `None` where the backend's detector finds no face; equal pictures share one view.
        before: The photo as the engine aligns it, and `after` the same view of what it returned.
    """

    outcome: str
    views: dict[str, View | None] = field(default_factory=dict)
    before: np.ndarray | None = None
    after: np.ndarray | None = None


def _subject(faces: tuple[Face, ...], image: np.ndarray, expected: View | None) -> int | None:
    """A bystander must not stand in for a subject that the engine missed."""
    if not faces:
        return None
    if expected is None:
        return int(np.argmin([off_centre(face.box, image) for face in faces]))
    shared = overlap(expected.face.box[None], np.array([face.box for face in faces]))[0]
    return int(shared.argmax()) if shared.max() >= _SAME_FACE_OVERLAP else None


def _other_key(engine: Engine, job: Job, index: int, rekey: bool) -> dict[str, np.ndarray | None]:
    """The face's pseudonym under another key and, with `rekey`, that one moved to the job's."""
    other = replace(job.options, key=b"another key for evaluation", output=Output.CROPS)
    [result] = engine.process([replace(job, options=other)])
    crop = None if isinstance(result, InputError) else result.faces[index].crop
    crops = {"other_key": crop}
    if rekey:
        crops["rekeyed"] = None
        with suppress(InputError):
            if crop is not None:
                stored = decode_image(encode_image(crop, "jpeg", 90))
                crops["rekeyed"] = engine.rekey(stored, other.key, job.options.key)
    return crops


def protect_photo(
    path: Path,
    engine: Engine,
    detect: Detect | None,
    settings: Settings,
    enroller: Engine | None = None,
) -> Specimen:
    """`detect` is the backend's detector, or `None` for the engine's. `enroller` made a gallery."""
    find = detect or engine.detect
    try:
        image = under(settings.lighting, decode_image(path.read_bytes()))
    except (InputError, OSError):
        return Specimen("unreadable")
    margin = round(settings.margin * max(image.shape))
    image = np.pad(image, [(margin, margin), (margin, margin), (0, 0)])
    original = find_subject(find, image)
    views = {"unprotected": original}
    if settings.controls:
        views["mirrored"] = find_subject(find, np.ascontiguousarray(image[:, ::-1]))

    if settings.visits and original:
        for name, crop in pass_by(engine, original, settings.options).items():
            views[name] = None if crop is None else find_subject(find, crop)

    job = Job(image, settings.options)
    if enroller:
        faces = unwrap(*enroller.process([job])).faces
        crop = None if (index := _subject(faces, image, original)) is None else faces[index].crop
        views["enrolled"] = None if crop is None else find_subject(find, crop)
    result = unwrap(*engine.process([job]))  # The picture decoded, so a fault is the options'.
    index = _subject(result.faces, image, original)
    if index is None:
        return Specimen("not_detected", views)
    face = result.faces[index]
    shown = face.crop if result.frame is None else result.frame
    if face.status is not Status.PROTECTED or shown is None:
        return Specimen(str(face.reason), views)

    views["protected"] = find_subject(find, shown)
    if settings.jpeg:
        stored = encode_image(shown, "jpeg", JPEG_QUALITY)
        views["jpeg"] = find_subject(find, decode_image(stored))
    if settings.controls and settings.options.mode is not Mode.GENDER:
        virtual = engine.virtual_faces(job)[index]
        views["virtual"] = None if virtual is None else find_subject(find, virtual)
    if settings.options.mode is Mode.PSEUDONYM:
        for name, crop in _other_key(engine, job, index, settings.rekey).items():
            views[name] = None if crop is None else find_subject(find, crop)
    for member, crop in enumerate(face.member_crops):
        chosen = np.array_equal(crop, shown)
        views[f"member {member}"] = views["protected"] if chosen else find_subject(find, crop)

    # Pixel measures need the engine's own framing, which another detector would shift.
    framed = find_subject(engine.detect, image) if detect else original
    if framed is None:
        return Specimen("protected", views, None, face.crop)
    after = shown if result.frame is None else View(shown, framed.face).portrait
    return Specimen("protected", views, framed.portrait, after)
