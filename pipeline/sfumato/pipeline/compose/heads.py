"""Puts new heads in the place of real ones: the paper's Algorithm 1, and the scene's light."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from sfumato.pipeline.compose import front, shapes
from sfumato.pipeline.compose.appearance import matched
from sfumato.pipeline.compose.behind import View, background
from sfumato.pipeline.compose.layers import Layer
from sfumato.pipeline.compose.mattes import Matte, mattes_of
from sfumato.pipeline.compose.parsing import Outline, ParsedFace, is_finite, parse
from sfumato.pipeline.compose.plate import Plate
from sfumato.pipeline.geometry import chain
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import Masked, NewHead, Outcome
from sfumato.pipeline.track import Tracked
from sfumato.runtime.alignment import HEAD_VIEW
from sfumato.runtime.backend import Buffer


@dataclass(frozen=True, eq=False, repr=False)
class Fitted(NewHead):
    """A new head, ready for its scene. `backdrop` erases the real one, and `head` is drawn."""

    backdrop: Layer
    head: Layer


class Placing(NamedTuple):
    """A face, all the faces of its picture, and a stream's known background."""

    outcome: Outcome
    faces: Sequence[Tracked]
    plate: Plate | None


def fit(kit: Kit, placings: Sequence[Placing]) -> dict[Outcome, Outcome]:
    """What becomes of each `NewHead`: it is `Fitted`, or `Masked`."""
    new = {one.outcome: one for one in placings if isinstance(one.outcome, NewHead)}
    parses = parse(kit, [placing.outcome for placing in placings])
    return {
        head: _fit(kit, head, new[head], matte, *parsed)
        if parsed and matte and is_finite(matte.alpha, matte.marks)
        else Masked(head.face)
        for head, parsed, matte in zip(new, parses, mattes_of(kit, list(new)), strict=True)
    }


def _fit(
    kit: Kit, head: NewHead, placing: Placing, matte: Matte, face: ParsedFace, outline: Outline
) -> Fitted:
    """All pixels are worked at about the size that they have in the frame."""
    kit.pause()
    framing, picture, to_crop = kit.framing, head.face.picture, head.subject.to_crop
    in_frame_px = framing.crop_px / math.hypot(*to_crop[:, 0])
    side = min(max(8 * math.ceil(in_frame_px / 8), 32), framing.crop_px)
    wide_side = min(round(side * HEAD_VIEW), framing.crop_px * 3 // 4)
    wide = View(picture.image, chain(to_crop, framing.from_crop(wide_side, HEAD_VIEW)), wide_side)
    real = View(picture.image, chain(to_crop, framing.from_crop(side)), side)
    relit = matched(head, matte, face, real, wide)

    cover, erased = shapes.erasure(outline.cover, outline.room, face.must_go)
    things = None
    legible = side >= front.SMALLEST_CROP_PX and head.face.detection.quality >= front.LEAST_QUALITY
    if legible:
        to_cells = chain(to_crop, framing.from_crop(len(outline.wide_front), HEAD_VIEW))
        things = front.in_front(
            face.front, front.within(outline.wide_front, to_cells, picture.size)
        )
        cover = np.maximum(cover, outline.wide_front > 0.5)  # A hand is no background.
    pixels = background(head.face, wide, cover, outline.serial, placing.faces, placing.plate)
    behind = Layer(pixels, front.opened(erased, HEAD_VIEW, things), wide.transform)
    to_small = chain(to_crop, framing.from_crop(len(relit)))
    if picture.options.keeps_background:
        rim = round(len(relit) * shapes.MARGIN)
        padded = cv2.copyMakeBorder(relit, rim, rim, rim, rim, cv2.BORDER_REFLECT)
        alpha = front.opened(matte.alpha, 1 + 2 * shapes.MARGIN, things)
        drawn = Layer(padded, alpha, to_small + np.array([0, 0, rim]))
    else:
        cells = np.arange(framing.mask_px, dtype=np.float32)
        ramp = np.clip(np.minimum(cells, cells[::-1]) / 3, 0, 1)
        drawn = Layer(relit, np.outer(ramp, ramp), to_small)
    return Fitted(head.subject, head.crop, head.virtual, behind, drawn)


def crop_in_scene(kit: Kit, canvas: Buffer, head: Fitted) -> np.ndarray:
    """A kept background comes from the composed frame, where bystanders are protected too."""
    to_crop = head.subject.to_crop
    crop = kit.backend.quantise(kit.cut([canvas], [to_crop], kit.framing.crop_px))
    head.head.moved(to_crop).paint(kit, crop)
    return kit.backend.download(crop)
