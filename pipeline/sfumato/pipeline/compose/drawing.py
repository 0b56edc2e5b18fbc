"""Feeds the graphs that erase real heads and compose new ones, a batch at a time."""

import cmath
import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from sfumato.pipeline.compose import front
from sfumato.pipeline.compose.fits import Fit
from sfumato.pipeline.compose.layers import Patch
from sfumato.pipeline.compose.outlines import Outline
from sfumato.pipeline.compose.placing import Placing
from sfumato.pipeline.compose.plate import Plate
from sfumato.pipeline.compose.square import Square, as_pairs
from sfumato.pipeline.compose.textures import Texture
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.options import Cover, Options
from sfumato.runtime.alignment import HEAD_VIEW, MASK_SIZE, PATCH_MIDDLE, PATCH_VIEW
from sfumato.runtime.backend import Buffer

T = TypeVar("T")
_FACE_GROWTH = 1.1  # No background is taken from this near to any face.
_GRAIN_TURNS_A_SECOND = 7.3


class Site(NamedTuple):
    """All that is known of a real head, and the textures of its new one with their opacities."""

    placing: Placing
    textures: list[tuple[Texture, float]]
    fit: Fit
    outline: Outline
    plate: Plate | None

    @property
    def options(self) -> Options:
        return self.placing.head.face.picture.options

    @property
    def is_whole(self) -> bool:
        return self.options.cover is Cover.HEAD

    def source(self) -> object:
        """What its patches are made from. They move with the head, but a gap for a hand cannot."""
        if self.outline.in_front is not None:
            return object()
        options = self.options
        return (
            self.fit.serial,
            [texture for texture, _ in self.textures],
            self.placing.is_small,
            options.cover,
            options.keeps_background,
        )


class Pixels(NamedTuple):
    patch: Buffer
    alpha: Buffer
    side: int

    def over(self, square: Square, opacity: float = 1) -> Patch:
        return Patch(self.patch, self.alpha, square.to_pixels(self.side), self.side, opacity)


def backdrops(kit: Kit, sites: Sequence[Site]) -> list[Pixels | None]:
    """Over each head's view: what erases it."""
    return _by_size(kit, _erase, "erase", sites)


def new_heads(kit: Kit, sites: Sequence[Site]) -> list[list[Pixels] | None]:
    """Over each head's patch: every one of its textures, fitted and lit."""
    return _by_size(kit, _compose, "compose", sites)


def _by_size(
    kit: Kit,
    step: Callable[[str, Kit, Sequence[Site]], Sequence[T]],
    graph: str,
    sites: Sequence[Site],
) -> list[T | None]:
    """`kit.each`, with the graph of each head's size."""
    small, large = (
        iter(kit.each(partial(step, name), [s for s in sites if s.placing.is_small == is_small]))
        for name, is_small in ((f"{graph}_small", True), (graph, False))
    )
    return [next(small if site.placing.is_small else large) for site in sites]


def _erase(graph: str, kit: Kit, sites: Sequence[Site]) -> list[Pixels | None]:
    side = kit.framing.patch_px[graph]
    views = [site.fit.square.view(HEAD_VIEW) for site in sites]
    frames = [site.placing.head.face.picture.frame for site in sites]
    transforms = [view.to_pixels(side) for view in views]
    plates = [
        site.plate.source(transform) if site.plate else (frame, transform)
        for site, frame, transform in zip(sites, frames, transforms, strict=True)
    ]
    return _run(
        kit,
        graph,
        scene=kit.cut(frames, transforms, side),
        plate=kit.cut([frame for frame, _ in plates], [to_view for _, to_view in plates], side),
        outline=kit.column([site.outline.outline * site.is_whole for site in sites]),
        places=kit.column(list(map(_places, sites, views))),
        front=kit.column([front.over(site.outline.in_front, HEAD_VIEW, 0) for site in sites]),
    )


def _places(site: Site, view: Square) -> np.ndarray:
    """Where no background may be taken from, and where the plate is known."""
    places = np.zeros((2, MASK_SIZE, MASK_SIZE), np.float32)
    if site.outline.in_front is not None:
        places[0] = site.outline.wide_front[0] > 0.5  # A hand is no background.
    cells = MASK_SIZE / view.across
    for face in site.placing.moment.faces:
        for x, y, width, height in face.boxes.tolist():
            middle = (complex(x + width / 2, y + height / 2) - view.centre) * cells
            radius = max(width, height) / 2 * _FACE_GROWTH * abs(cells)
            if abs(middle) < radius + MASK_SIZE:
                centre = int(middle.real + MASK_SIZE / 2), int(middle.imag + MASK_SIZE / 2)
                cv2.circle(places[0], centre, math.ceil(radius), 1, cv2.FILLED)
    if site.plate:
        places[1] = site.plate.known(view.to_pixels(MASK_SIZE), MASK_SIZE)
    return places


def _compose(graph: str, kit: Kit, sites: Sequence[Site]) -> list[list[Pixels] | None]:
    side = kit.framing.texture_px[graph]
    drawings = [(site, texture) for site in sites for texture, _ in site.textures]
    maps = [
        texture.maps
        | {"texture": texture.pixels(kit, side, site.fit.light, abs(site.fit.square.across))}
        for site, texture in drawings
    ]
    numbers = [_numbers(*drawing) for drawing in drawings]
    inputs = {name: kit.backend.stack([row[name] for row in maps]) for name in maps[0]}
    inputs |= {name: kit.column([row[name] for row in numbers]) for name in numbers[0]}
    rows = iter(_run(kit, graph, **inputs))
    heads = [list(filter(None, islice(rows, len(site.textures)))) for site in sites]
    return [
        own if len(own) == len(s.textures) else None for own, s in zip(heads, sites, strict=True)
    ]


def _numbers(site: Site, texture: Texture) -> dict[str, np.ndarray]:
    options, own, real = site.options, texture.numbers, site.fit
    cover = np.zeros(3)
    cover[(0 if site.is_whole else 1) if options.keeps_background else 2] = 1
    phase = cmath.exp(2j * math.pi * _GRAIN_TURNS_A_SECOND * site.placing.moment.clock_s)
    return own | {
        "points": as_pairs(real.points),
        # A blend with the real face has some of its expression already.
        "expression": real.expression if options.strength == 1 else own["own_expression"],
        "light": real.light,
        "hair": site.outline.hair * site.is_whole,
        "front": front.over(site.outline.in_front, PATCH_VIEW, PATCH_MIDDLE),
        "cover": cover,
        "phase": np.array([phase.real, phase.imag]),
    }


def _run(kit: Kit, graph: str, **inputs: Buffer) -> list[Pixels | None]:
    outputs, side = kit.run(graph, **inputs), kit.framing.patch_px[graph]
    sound = kit.backend.download(outputs.pop("opacity")) > 0
    rows = zip(kit.rows(outputs), sound, strict=True)
    return [Pixels(**row, side=side) if is_sound else None for row, is_sound in rows]
