"""Puts new heads in the place of real ones: the paper's Algorithm 1, and the scene's light."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from sfumato.kernels.warp import resample
from sfumato.pipeline.compose import backdrop, shapes
from sfumato.pipeline.compose.layers import Layer
from sfumato.pipeline.compose.light import Light, Studio, measure, relight
from sfumato.pipeline.compose.plate import Plate
from sfumato.pipeline.geometry import chain, move_points
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import NewHead, real_crops
from sfumato.pipeline.track import Tracked
from sfumato.runtime.alignment import HEAD_VIEW
from sfumato.runtime.backend import Buffer

_FACE_GROWTH = 1.3  # No background is taken from this near to any face.


@dataclass(frozen=True, eq=False, repr=False)
class Matte:
    """Which part of a virtual face's crop is head, and how it is lit."""

    virtual: Buffer
    alpha: np.ndarray
    studio: Studio


@dataclass(frozen=True, eq=False, repr=False)
class Lit:
    """A track's light, smoothed over `frames` frames."""

    light: Light
    frames: int


@dataclass(frozen=True, eq=False, repr=False)
class Fitted(NewHead):
    """A new head, ready for its scene. `backdrop` erases the real one, and `head` is drawn."""

    backdrop: Layer
    head: Layer


class Placing(NamedTuple):
    """A new head, all the faces of its picture, and a stream's known background."""

    head: NewHead
    faces: Sequence[Tracked]
    plate: Plate | None


def fit(kit: Kit, placings: Sequence[Placing]) -> list[Fitted | None]:
    """The real head is outlined in every frame, since hair and hands move while the pose stands."""
    heads = [placing.head for placing in placings]
    subjects, side = [head.subject for head in heads], kit.framing.parser_px
    covers, layouts = kit.backend.download_all(
        [
            kit.run("outline", head=real_crops(kit, subjects, side, HEAD_VIEW))["cover"],
            kit.run("parser", crop=real_crops(kit, subjects, side))["layout"],
        ]
    )
    return [
        _fit(kit, placing, matte, cover[0], layout)
        if np.isfinite(cover.sum() + layout.sum() + matte.alpha.sum())
        else None
        for placing, matte, cover, layout in zip(
            placings, _mattes(kit, heads), covers, layouts, strict=True
        )
    ]


def _mattes(kit: Kit, heads: Sequence[NewHead]) -> list[Matte]:
    backend, side = kit.backend, kit.framing.parser_px
    kept = (head.face.memory.recall(Matte) for head in heads)
    mattes = {id(matte.virtual): matte for matte in kept if matte}
    # The earliest frame speaks for those that share its virtual face, as it would if it were alone.
    if new := {id(h.virtual): h for h in reversed(heads) if id(h.virtual) not in mattes}:
        firsts = list(new.values())[::-1]
        crops = [backend.upload(head.crop) for head in firsts]
        small = kit.cut(crops, [kit.framing.from_crop(side)] * len(new), side)
        alphas = kit.run("matte", virtual=backend.stack([head.virtual for head in firsts]))["alpha"]
        maps = backend.download_all([alphas, kit.run("parser", crop=small)["layout"]])
        for head, alpha, layout in zip(firsts, *maps, strict=True):
            studio = Studio.of(head.crop, shapes.skin_of(layout), shapes.features_of(layout))
            mattes[id(head.virtual)] = Matte(head.virtual, shapes.trim(alpha[0], layout), studio)
    return [head.face.memory.keep(mattes[id(head.virtual)]) for head in heads]


def _fit(kit: Kit, placing: Placing, matte: Matte, cover: np.ndarray, layout: np.ndarray) -> Fitted:
    """All pixels are worked at about the size that they have in the frame."""
    head = placing.head
    framing, picture, to_crop = kit.framing, head.face.picture, head.subject.to_crop
    in_frame_px = framing.crop_px / math.hypot(*to_crop[:, 0])
    side = min(max(8 * math.ceil(in_frame_px / 8), 32), framing.crop_px)
    wide_side = min(round(side * HEAD_VIEW), framing.crop_px * 3 // 4)
    to_wide = chain(to_crop, framing.from_crop(wide_side, HEAD_VIEW))
    wide = resample(picture.image, to_wide, (wide_side, wide_side))
    to_small = chain(to_crop, framing.from_crop(side))
    real = resample(picture.image, to_small, (side, side))

    light, kept = measure(real, shapes.skin_of(layout), wide), head.face.memory.recall(Lit)
    lit = Lit(kept.light.towards(light), kept.frames + 1) if kept else Lit(light, 1)
    head.face.memory.keep(lit)
    crop = cv2.resize(head.crop, (side, side), interpolation=cv2.INTER_AREA)
    crop = relight(crop, matte.studio, lit.light, lit.frames)

    cover, erased = shapes.erasure(cover, layout)
    known = cv2.resize(cover, (wide_side, wide_side)) < 0.05
    known &= ~_near_faces(placing.faces, to_wide, wide_side)
    if placing.plate:
        seen, usable = placing.plate.view(to_wide, wide_side)
        wide, known = np.where((usable & ~known)[..., None], seen, wide), known | usable
    behind = Layer(backdrop.fill(wide, known), erased, to_wide)
    if picture.options.keeps_background:
        rim = round(side * shapes.MARGIN)
        padded = cv2.copyMakeBorder(crop, rim, rim, rim, rim, cv2.BORDER_REFLECT)
        front = Layer(padded, matte.alpha, to_small + np.array([0, 0, rim]))
    else:
        cells = np.arange(framing.mask_px, dtype=np.float32)
        ramp = np.clip(np.minimum(cells, cells[::-1]) / 3, 0, 1)
        front = Layer(crop, np.outer(ramp, ramp), to_small)
    return Fitted(head.subject, head.crop, head.inputs, behind, front)


def _near_faces(faces: Sequence[Tracked], to_view: np.ndarray, side: int) -> np.ndarray:
    near = np.zeros((side, side), np.uint8)
    boxes = np.array([face.detection.box for face in faces])
    middles = move_points(boxes[:, :2] + boxes[:, 2:] / 2, to_view)
    radii = boxes[:, 2:].max(1) / 2 * _FACE_GROWTH * math.hypot(*to_view[:, 0])
    for middle, radius in zip(middles.round().astype(int).tolist(), radii.tolist(), strict=True):
        cv2.circle(near, middle, math.ceil(radius), 1, cv2.FILLED)
    return near > 0


def crop_in_scene(kit: Kit, canvas: Buffer, head: Fitted) -> np.ndarray:
    """A kept background comes from the composed frame, where bystanders are protected too."""
    to_crop = head.subject.to_crop
    crop = kit.backend.quantise(kit.cut([canvas], [to_crop], kit.framing.crop_px))
    head.head.moved(to_crop).paint(kit, crop)
    return kit.backend.download(crop)
