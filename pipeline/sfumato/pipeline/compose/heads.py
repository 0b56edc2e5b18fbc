"""Puts new heads in the place of real ones: the paper's Algorithm 1, and the scene's light."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from sfumato.kernels.warp import resample
from sfumato.pipeline.compose import backdrop, front, shapes
from sfumato.pipeline.compose.expression import Expression, animate
from sfumato.pipeline.compose.layers import Layer
from sfumato.pipeline.compose.light import Light, Studio, measure, relight
from sfumato.pipeline.compose.plate import Plate
from sfumato.pipeline.compose.sight import Seen, is_finite, maps_of, see
from sfumato.pipeline.geometry import chain, move_points
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import NewHead
from sfumato.pipeline.track import Tracked
from sfumato.runtime.alignment import HEAD_VIEW
from sfumato.runtime.backend import Buffer

_FACE_GROWTH = 1.3  # No background is taken from this near to any face.
_LIGHT_FRAMES = 4


@dataclass(frozen=True, eq=False, repr=False)
class Matte:
    """Which part of a virtual face's crop is head, how it is lit, and its lips' and eyes' marks."""

    virtual: Buffer
    alpha: np.ndarray
    studio: Studio
    marks: np.ndarray | None


@dataclass(frozen=True, eq=False, repr=False)
class Lit:
    """A track's light, smoothed over `frames` frames. `measured` is the latest that was."""

    light: Light
    frames: int
    measured: Light
    mean_rgb: np.ndarray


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
    heads = [placing.head for placing in placings]
    sights = see(kit, [head.subject for head in heads])
    return [
        _fit(kit, placing, matte, seen) if seen and is_finite(matte.alpha, matte.marks) else None
        for placing, seen, matte in zip(placings, sights, _mattes(kit, heads), strict=True)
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
        outputs = kit.run("matte", virtual=backend.stack([head.virtual for head in firsts]))
        outputs |= kit.run("parser", crop=small)
        for head, seen in zip(firsts, maps_of(kit, outputs)[0], strict=True):
            layout, alpha = seen["layout"], shapes.trim(seen["alpha"], seen["layout"])
            studio = Studio.of(head.crop, shapes.skin_of(layout), shapes.features_of(layout))
            mattes[id(head.virtual)] = Matte(head.virtual, alpha, studio, seen.get("marks"))
    return [head.face.memory.keep(mattes[id(head.virtual)]) for head in heads]


def _fit(kit: Kit, placing: Placing, matte: Matte, seen: Seen) -> Fitted:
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

    lit = head.face.memory.keep(_lit(head.face.memory.recall(Lit), real, wide, seen))
    crop = cv2.resize(head.crop, (side, side), interpolation=cv2.INTER_AREA)
    crop = relight(_acting(head, crop, matte, seen), matte.studio, lit.light, lit.frames)

    cover, erased = shapes.erasure(seen.cover, seen.layout)
    things = None
    legible = side >= front.SMALLEST_CROP_PX and head.face.detection.quality >= front.LEAST_QUALITY
    if legible and seen.front is not None and seen.wide_front is not None:
        to_cells = chain(to_crop, framing.from_crop(len(seen.wide_front), HEAD_VIEW))
        things = front.in_front(seen.front, front.within(seen.wide_front, to_cells, picture.size))
        cover = np.maximum(cover, seen.wide_front > 0.5)  # A hand is no background.
    known = cv2.resize(cover, (wide_side, wide_side)) < 0.05
    known &= ~_near_faces(placing.faces, to_wide, wide_side)
    if placing.plate:
        shown, usable = placing.plate.view(to_wide, wide_side)
        wide, known = np.where((usable & ~known)[..., None], shown, wide), known | usable
    behind = Layer(backdrop.fill(wide, known), front.opened(erased, HEAD_VIEW, things), to_wide)
    if picture.options.keeps_background:
        rim = round(side * shapes.MARGIN)
        padded = cv2.copyMakeBorder(crop, rim, rim, rim, rim, cv2.BORDER_REFLECT)
        alpha = front.opened(matte.alpha, 1 + 2 * shapes.MARGIN, things)
        drawn = Layer(padded, alpha, to_small + np.array([0, 0, rim]))
    else:
        cells = np.arange(framing.mask_px, dtype=np.float32)
        ramp = np.clip(np.minimum(cells, cells[::-1]) / 3, 0, 1)
        drawn = Layer(crop, np.outer(ramp, ramp), to_small)
    return Fitted(head.subject, head.crop, head.inputs, behind, drawn)


def _lit(kept: Lit | None, real: np.ndarray, wide: np.ndarray, seen: Seen) -> Lit:
    """Light is measured every few frames, and at once if the crop's mean colour moves."""
    mean_rgb = np.array(cv2.mean(real)[:3])
    if kept and kept.frames % _LIGHT_FRAMES and np.allclose(mean_rgb, kept.mean_rgb, 0.02):
        light, mean_rgb = kept.measured, kept.mean_rgb
    else:
        light = measure(real, shapes.skin_of(seen.layout, seen.front), wide)
    if kept is None:
        return Lit(light, 1, light, mean_rgb)
    return Lit(kept.light.towards(light), kept.frames + 1, light, mean_rgb)


def _acting(head: NewHead, crop: np.ndarray, matte: Matte, seen: Seen) -> np.ndarray:
    """`crop` with the real face's expression. A blend with the real face has some of it already."""
    if seen.marks is None or matte.marks is None or head.face.picture.options.strength < 1:
        return crop
    expression, kept = Expression.of(seen.marks), head.face.memory.recall(Expression)
    wanted = head.face.memory.keep(kept.towards(expression) if kept else expression)
    return animate(crop, matte.marks, wanted)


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
