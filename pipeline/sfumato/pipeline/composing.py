"""Puts protected heads and masks into pictures: the paper's Algorithm 1."""

from collections.abc import Sequence

import numpy as np

from sfumato.pipeline.geometry import clip_box
from sfumato.pipeline.hider import cut
from sfumato.pipeline.work import FaceWork, PictureWork
from sfumato.runtime.alignment import CROP_SIZE, HEAD_VIEW, MASK_SIZE, PARSER_SIZE
from sfumato.runtime.backend import Backend, Buffer

MASK_GREY = 96
MASK_GROWTH = 1.7  # The detector's box is the face alone; a mask takes the head.
_RAMP = np.clip(np.minimum(np.arange(MASK_SIZE), np.arange(MASK_SIZE)[::-1]) / 3, 0, 1)
_WHOLE_CROP = np.outer(_RAMP, _RAMP).astype(np.float32)[None, None]


def outline(backend: Backend, faces: Sequence[FaceWork]) -> None:
    """The masks of the virtual and the real head, which last as long as the appearance."""
    appearances = [face.appearance for face in faces if face.appearance]
    virtual = backend.stack(
        [appearance.inputs["crop"] for appearance in appearances if appearance.inputs]
    )
    alphas = backend.run("matte", {"virtual": virtual})["alpha"]
    covers = backend.run("outline", {"head": cut(backend, faces, PARSER_SIZE, HEAD_VIEW)})["cover"]
    sound = [np.isfinite(backend.download(masks)).all((1, 2, 3)) for masks in (alphas, covers)]
    for appearance, alpha, cover, finite in zip(
        appearances, backend.split(alphas), backend.split(covers), sound[0] & sound[1], strict=True
    ):
        if finite:
            appearance.alpha, appearance.cover = alpha, cover


def inpaint(backend: Backend, faces: Sequence[FaceWork]) -> None:
    covers = backend.stack([face.appearance.cover for face in faces if face.appearance])
    inputs = {"thumbnail": cut(backend, faces, MASK_SIZE, HEAD_VIEW), "cover": covers}
    for face, backdrop in zip(
        faces, backend.split(backend.run("backdrop", inputs)["backdrop"]), strict=True
    ):
        face.backdrop = backdrop


def compose_frame(backend: Backend, picture: PictureWork) -> Buffer:
    """Every real head is erased or masked before any new one is drawn, nearest last."""
    canvas = backend.copy(picture.frame)
    heads = [
        (face, face.appearance)
        for face in picture.faces
        if face.protected is not None and face.appearance
    ]
    heads.sort(key=lambda head: head[0].detection.box[2:].prod())
    for face, appearance in heads:
        backend.compose(canvas, face.backdrop, appearance.cover, face.view(MASK_SIZE, HEAD_VIEW))
    for face in picture.faces:
        if face.protected is None:
            backend.fill(canvas, clip_box(face.detection.box, picture.size, MASK_GROWTH), MASK_GREY)
    for face, appearance in heads:
        alpha = (
            appearance.alpha
            if picture.job.options.keeps_background
            else backend.upload(_WHOLE_CROP)
        )
        backend.compose(canvas, face.protected, alpha, face.transform)
    return canvas


def compose_crop(backend: Backend, face: FaceWork, canvas: Buffer | None) -> Buffer:
    """A kept background comes from the composed frame, where bystanders are protected too."""
    if canvas is None or face.appearance is None:
        return backend.quantise(face.protected)
    crop = backend.quantise(backend.warp([canvas], [face.transform], (CROP_SIZE, CROP_SIZE)))
    backend.compose(crop, face.protected, face.appearance.alpha, np.eye(2, 3))
    return crop
