"""Puts new heads in the place of real ones. Graphs work their pixels, a batch at a time."""

import cmath
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from sfumato.pipeline.cache import Lookup, ReusePolicy
from sfumato.pipeline.compose import front
from sfumato.pipeline.compose.fits import Fit, fits_of
from sfumato.pipeline.compose.layers import Patch
from sfumato.pipeline.compose.outlines import Outline, outlines_of
from sfumato.pipeline.compose.placing import Placing
from sfumato.pipeline.compose.plate import Plate
from sfumato.pipeline.compose.square import Square, as_pairs
from sfumato.pipeline.compose.textures import Texture, textures_of
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.options import Cover, Options
from sfumato.pipeline.protect.faces import Masked, NewHead, Outcome
from sfumato.pipeline.results import Reason
from sfumato.pipeline.track import Moment
from sfumato.runtime.alignment import HEAD_VIEW, MASK_SIZE, PATCH_MIDDLE, PATCH_VIEW
from sfumato.runtime.backend import Buffer

T = TypeVar("T")
_FACE_GROWTH = 1.1  # No background is taken from this near to any face.
_GRAIN_TURNS_A_SECOND = 7.3


@dataclass(frozen=True, eq=False, repr=False)
class Fitted(NewHead):
    """A new head, ready for its scene. `backdrop` erases the real one, and `patches` are drawn."""

    backdrop: Patch
    patches: tuple[Patch, ...]


class _Site(NamedTuple):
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
            self.textures,
            self.placing.is_small,
            options.cover,
            options.keeps_background,
        )


class _Pixels(NamedTuple):
    patch: Buffer
    alpha: Buffer
    side: int

    def over(self, square: Square) -> Patch:
        return Patch(self.patch, self.alpha, square.to_pixels(self.side), self.side)


_PIXELS = ReusePolicy[object, list[_Pixels]]("a new head's pixels")


def fit(
    kit: Kit, placings: Sequence[Placing], plates: Mapping[Moment, Plate]
) -> dict[Outcome, Outcome]:
    """What becomes of each head: it is `Fitted`, or `Masked`."""
    outcomes: dict[Outcome, Outcome] = {one.head: Masked(one.head.face) for one in placings}
    drawn = [pair for pair in zip(placings, textures_of(kit, placings), strict=True) if pair[1]]
    usual = [textures[-1][0].numbers["own_points"] for _, textures in drawn]
    going = []
    for (one, textures), real in zip(
        drawn, fits_of(kit, [one for one, _ in drawn], usual), strict=True
    ):
        if real and real.too_turned:
            outcomes[one.head] = Masked(one.head.face, Reason.TOO_TURNED)
        elif real:
            going.append((one, textures, real))
    outlines = outlines_of(kit, [one for one, *_ in going], [real.square for *_, real in going])
    sites = [
        _Site(*parts, outline, plates.get(parts[0].moment))
        for parts, outline in zip(going, outlines, strict=True)
        if outline
    ]
    lookup = Lookup(_PIXELS)
    for site in sites:
        lookup.add(site.placing.head.face.cache, site.source())
    heads = lookup.fill(_by_size(kit, _compose, "compose", [sites[row] for row in lookup.missing]))
    for site, backdrop, rows in zip(
        sites, _by_size(kit, _erase, "erase", sites), heads, strict=True
    ):
        if backdrop and rows:
            head, square = site.placing.head, site.fit.square
            behind = backdrop.over(square.view(HEAD_VIEW))
            patches = tuple(row.over(square.view(PATCH_VIEW, PATCH_MIDDLE * 1j)) for row in rows)
            outcomes[head] = Fitted(head.subject, head.crop, head.virtual, behind, patches)
    return outcomes


def _by_size(
    kit: Kit,
    step: Callable[[str, Kit, Sequence[_Site]], Sequence[T]],
    graph: str,
    sites: Sequence[_Site],
) -> list[T | None]:
    """`kit.each`, with the graph of each head's size."""
    small, large = (
        iter(kit.each(partial(step, name), [s for s in sites if s.placing.is_small == is_small]))
        for name, is_small in ((f"{graph}_small", True), (graph, False))
    )
    return [next(small if site.placing.is_small else large) for site in sites]


def _erase(graph: str, kit: Kit, sites: Sequence[_Site]) -> list[_Pixels | None]:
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


def _places(site: _Site, view: Square) -> np.ndarray:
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


def _compose(graph: str, kit: Kit, sites: Sequence[_Site]) -> list[list[_Pixels] | None]:
    side = kit.framing.texture_px[graph]
    drawings = [(site, *one) for site in sites for one in site.textures]
    maps = [
        texture.maps
        | {"texture": texture.pixels(kit, side, site.fit.light, abs(site.fit.square.across))}
        for site, texture, _ in drawings
    ]
    numbers = [_numbers(*drawing) for drawing in drawings]
    inputs = {name: kit.backend.stack([row[name] for row in maps]) for name in maps[0]}
    inputs |= {name: kit.column([row[name] for row in numbers]) for name in numbers[0]}
    rows = iter(_run(kit, graph, **inputs))
    heads = [list(filter(None, islice(rows, len(site.textures)))) for site in sites]
    return [
        own if len(own) == len(s.textures) else None for own, s in zip(heads, sites, strict=True)
    ]


def _numbers(site: _Site, texture: Texture, opacity: float) -> dict[str, np.ndarray]:
    options, own, real = site.options, texture.numbers, site.fit
    cover = np.zeros(3)
    cover[(0 if site.is_whole else 1) if options.keeps_background else 2] = opacity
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


def _run(kit: Kit, graph: str, **inputs: Buffer) -> list[_Pixels | None]:
    outputs, side = kit.run(graph, **inputs), kit.framing.patch_px[graph]
    sound = kit.backend.download(outputs.pop("opacity")) > 0
    rows = zip(kit.rows(outputs), sound, strict=True)
    return [_Pixels(**row, side=side) if is_sound else None for row, is_sound in rows]


def crop_in_scene(kit: Kit, canvas: Buffer, head: Fitted) -> np.ndarray:
    """A kept background comes from the composed frame, where bystanders are protected too."""
    to_crop = head.subject.to_crop
    crop = kit.backend.quantise(kit.cut([canvas], [to_crop], kit.framing.crop_px))
    for patch in head.patches:
        patch.moved(to_crop).paint(kit, crop)
    return kit.backend.download(crop)
