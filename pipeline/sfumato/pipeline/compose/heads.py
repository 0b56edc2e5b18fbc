"""Puts new heads in the place of real ones: the paper's Algorithm 1."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sfumato.pipeline.geometry import chain
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import Masked, NewHead, real_crops
from sfumato.runtime.alignment import HEAD_VIEW
from sfumato.runtime.backend import Buffer


@dataclass(frozen=True, eq=False, repr=False)
class Matte:
    """Which part of a virtual face's crop is head."""

    virtual: Buffer
    alpha: Buffer
    cover: Buffer


@dataclass(frozen=True, eq=False, repr=False)
class Fitted(NewHead):
    """A new head, ready for its scene. `backdrop` erases the real one wherever `cover` says."""

    patch: Buffer
    alpha: Buffer
    cover: Buffer
    backdrop: Buffer


def fit(kit: Kit, heads: Sequence[NewHead]) -> list[Fitted | Masked]:
    backend, framing = kit.backend, kit.framing
    mattes = []
    for head in heads:
        kept = head.face.memory.recall(Matte)
        if kept is None or kept.virtual is not head.virtual:
            real = real_crops(kit, [head.subject], framing.parser_px, HEAD_VIEW)
            alpha = kit.run("matte", virtual=head.virtual)["alpha"]
            kept = Matte(head.virtual, alpha, kit.run("outline", head=real)["cover"])
        mattes.append(head.face.memory.keep(kept))
    covers = backend.stack([matte.cover for matte in mattes])
    thumbnails = real_crops(kit, [head.subject for head in heads], framing.mask_px, HEAD_VIEW)
    backdrops = kit.run("backdrop", thumbnail=thumbnails, cover=covers)["backdrop"]
    masks = kit.download_all([backend.stack([matte.alpha for matte in mattes]), covers])
    sound = np.isfinite(masks).all((0, 2, 3, 4))
    patches = as_patches(kit, [head.crop for head in heads])
    return [
        Fitted(head.subject, head.crop, head.virtual, patch, matte.alpha, matte.cover, backdrop)
        if finite
        else Masked(head.face)
        for head, patch, matte, backdrop, finite in zip(
            heads, patches, mattes, backend.split(backdrops), sound, strict=True
        )
    ]


def as_patches(kit: Kit, crops: Sequence[np.ndarray]) -> list[Buffer]:
    frames = [kit.backend.upload(crop) for crop in crops]
    return kit.backend.split(kit.cut(frames, [np.eye(2, 3)] * len(crops), kit.framing.crop_px))


def erase(kit: Kit, canvas: Buffer, head: Fitted) -> None:
    to_mask = chain(head.subject.to_crop, kit.framing.from_crop(kit.framing.mask_px, HEAD_VIEW))
    kit.backend.compose(canvas, head.backdrop, head.cover, to_mask)


def draw(kit: Kit, canvas: Buffer, head: Fitted) -> None:
    alpha = head.alpha
    if not head.face.picture.options.keeps_background:
        cells = np.arange(kit.framing.mask_px)
        ramp = np.clip(np.minimum(cells, cells[::-1]) / 3, 0, 1)
        alpha = kit.column([np.outer(ramp, ramp)[None]])
    kit.backend.compose(canvas, head.patch, alpha, head.subject.to_crop)


def crop_in_scene(kit: Kit, canvas: Buffer, head: Fitted) -> Buffer:
    """A kept background comes from the composed frame, where bystanders are protected too."""
    crop = kit.backend.quantise(kit.cut([canvas], [head.subject.to_crop], kit.framing.crop_px))
    kit.backend.compose(crop, head.patch, head.alpha, np.eye(2, 3))
    return crop
