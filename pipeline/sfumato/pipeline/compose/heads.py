"""Puts new heads in the place of real ones: the paper's Algorithm 1."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sfumato.pipeline.geometry import chain
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import NewHead, real_crops
from sfumato.runtime.alignment import HEAD_VIEW
from sfumato.runtime.backend import Buffer


@dataclass(frozen=True, eq=False, repr=False)
class Matte:
    """Which part of a virtual face's crop is head."""

    virtual: Buffer
    alpha: Buffer


@dataclass(frozen=True, eq=False, repr=False)
class Fitted(NewHead):
    """A new head, ready for its scene. `backdrop` erases the real one wherever `cover` says."""

    patch: Buffer
    alpha: Buffer
    cover: Buffer
    backdrop: Buffer


def fit(kit: Kit, heads: Sequence[NewHead]) -> list[Fitted | None]:
    """The real head is outlined in every frame, since hair and hands move while the pose stands."""
    backend, framing = kit.backend, kit.framing
    subjects = [head.subject for head in heads]
    real = real_crops(kit, subjects, framing.parser_px, HEAD_VIEW)
    covers = kit.run("outline", head=real)["cover"]
    thumbnails = real_crops(kit, subjects, framing.mask_px, HEAD_VIEW)
    backdrops = kit.run("backdrop", thumbnail=thumbnails, cover=covers)["backdrop"]
    alphas = _alphas(kit, heads)
    sound = np.isfinite(np.sum(kit.download_all([backend.stack(alphas), covers]), (0, 2, 3, 4)))
    patches = as_patches(kit, [head.crop for head in heads])
    parts = zip(patches, alphas, backend.split(covers), backend.split(backdrops), strict=True)
    return [
        Fitted(head.subject, head.crop, head.inputs, *own) if finite else None
        for head, own, finite in zip(heads, parts, sound, strict=True)
    ]


def _alphas(kit: Kit, heads: Sequence[NewHead]) -> list[Buffer]:
    kept = (head.face.memory.recall(Matte) for head in heads)
    mattes = {id(matte.virtual): matte for matte in kept if matte}
    if new := {id(h.virtual): h.virtual for h in heads if id(h.virtual) not in mattes}:
        alphas = kit.run("matte", virtual=kit.backend.stack(list(new.values())))["alpha"]
        for (key, virtual), alpha in zip(new.items(), kit.backend.split(alphas), strict=True):
            mattes[key] = Matte(virtual, alpha)
    return [head.face.memory.keep(mattes[id(head.virtual)]).alpha for head in heads]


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


def crop_in_scene(kit: Kit, canvas: Buffer, head: Fitted) -> np.ndarray:
    """A kept background comes from the composed frame, where bystanders are protected too."""
    crop = kit.backend.quantise(kit.cut([canvas], [head.subject.to_crop], kit.framing.crop_px))
    kit.backend.compose(crop, head.patch, head.alpha, np.eye(2, 3))
    return kit.backend.download(crop)
