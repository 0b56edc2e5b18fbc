"""Puts new heads in the place of real ones: the paper's Algorithm 1, and the scene's light."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from sfumato.pipeline.compose import front, shapes
from sfumato.pipeline.compose.behind import View, background
from sfumato.pipeline.compose.expression import Expression, animate
from sfumato.pipeline.compose.layers import Layer
from sfumato.pipeline.compose.light import Light, Studio, measure, relight
from sfumato.pipeline.compose.plate import Plate
from sfumato.pipeline.compose.sight import Seen, is_finite, maps_of, see
from sfumato.pipeline.geometry import chain
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import NewHead
from sfumato.pipeline.track import Tracked
from sfumato.runtime.alignment import HEAD_VIEW
from sfumato.runtime.backend import Buffer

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
class Worn:
    """A `crop` as `pixels`, with the light and expression of the face that gave this `layout`."""

    crop: np.ndarray
    layout: np.ndarray
    pixels: np.ndarray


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
    sights, mattes = see(kit, [head.subject for head in heads]), kit.each(_mattes, heads)
    return [
        _fit(kit, placing, matte, seen)
        if seen and matte and is_finite(matte.alpha, matte.marks)
        else None
        for placing, seen, matte in zip(placings, sights, mattes, strict=True)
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
    kit.pause()
    head = placing.head
    framing, picture, to_crop = kit.framing, head.face.picture, head.subject.to_crop
    in_frame_px = framing.crop_px / math.hypot(*to_crop[:, 0])
    side = min(max(8 * math.ceil(in_frame_px / 8), 32), framing.crop_px)
    wide_side = min(round(side * HEAD_VIEW), framing.crop_px * 3 // 4)
    wide = View(picture.image, chain(to_crop, framing.from_crop(wide_side, HEAD_VIEW)), wide_side)
    real = View(picture.image, chain(to_crop, framing.from_crop(side)), side)
    worn = head.face.memory.keep(_worn(head, matte, seen, real, wide))

    cover, erased = shapes.erasure(seen.cover, seen.layout)
    things = None
    legible = side >= front.SMALLEST_CROP_PX and head.face.detection.quality >= front.LEAST_QUALITY
    if legible and seen.wide_front is not None and seen.front is not None:
        to_cells = chain(to_crop, framing.from_crop(len(seen.wide_front), HEAD_VIEW))
        things = front.in_front(seen.front, front.within(seen.wide_front, to_cells, picture.size))
        cover = np.maximum(cover, seen.wide_front > 0.5)  # A hand is no background.
    pixels = background(head.face, wide, cover, seen.cover, placing.faces, placing.plate)
    behind = Layer(pixels, front.opened(erased, HEAD_VIEW, things), wide.transform)
    to_small = chain(to_crop, framing.from_crop(len(worn.pixels)))
    if picture.options.keeps_background:
        rim = round(len(worn.pixels) * shapes.MARGIN)
        padded = cv2.copyMakeBorder(worn.pixels, rim, rim, rim, rim, cv2.BORDER_REFLECT)
        alpha = front.opened(matte.alpha, 1 + 2 * shapes.MARGIN, things)
        drawn = Layer(padded, alpha, to_small + np.array([0, 0, rim]))
    else:
        cells = np.arange(framing.mask_px, dtype=np.float32)
        ramp = np.clip(np.minimum(cells, cells[::-1]) / 3, 0, 1)
        drawn = Layer(worn.pixels, np.outer(ramp, ramp), to_small)
    return Fitted(head.subject, head.crop, head.inputs, behind, drawn)


def _worn(head: NewHead, matte: Matte, seen: Seen, real: View, wide: View) -> Worn:
    kept = head.face.memory.recall(Worn)
    if kept and kept.layout is seen.layout and kept.crop is head.crop:
        return kept
    lit = head.face.memory.keep(_lit(head.face.memory.recall(Lit), real, wide, seen))
    small = cv2.resize(head.crop, (real.side, real.side), interpolation=cv2.INTER_AREA)
    pixels = relight(_acting(head, small, matte, seen), matte.studio, lit.light, lit.frames)
    return Worn(head.crop, seen.layout, pixels)


def _lit(kept: Lit | None, real: View, wide: View, seen: Seen) -> Lit:
    """Light is measured at every few readings of a face, and at once if its mean colour moves."""
    mean_rgb = np.array(cv2.mean(real.pixels)[:3])
    if kept and kept.frames % _LIGHT_FRAMES and np.allclose(mean_rgb, kept.mean_rgb, 0.02):
        light, mean_rgb = kept.measured, kept.mean_rgb
    else:
        light = measure(real.pixels, shapes.skin_of(seen.layout, seen.front), wide.pixels)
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


def crop_in_scene(kit: Kit, canvas: Buffer, head: Fitted) -> np.ndarray:
    """A kept background comes from the composed frame, where bystanders are protected too."""
    to_crop = head.subject.to_crop
    crop = kit.backend.quantise(kit.cut([canvas], [to_crop], kit.framing.crop_px))
    head.head.moved(to_crop).paint(kit, crop)
    return kit.backend.download(crop)
