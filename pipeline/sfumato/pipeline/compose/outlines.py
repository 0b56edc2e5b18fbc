"""What the parser sees around a real face: the head that is to go, and what is in front."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sfumato.pipeline.cache import Lookup, ReusePolicy
from sfumato.pipeline.compose import front
from sfumato.pipeline.compose.placing import Placing
from sfumato.pipeline.compose.square import Square
from sfumato.pipeline.kit import Kit
from sfumato.runtime.alignment import HEAD_VIEW
from sfumato.runtime.backend import Buffer

_KEPT_S, _SETTLES_S = 0.19, 0.15  # Between readings, a head carries its outline along.


class Outline(NamedTuple):
    """The `outline` graph's outputs, and the weight of what stays in front, all over one view."""

    outline: np.ndarray
    hair: np.ndarray
    wide_front: np.ndarray
    in_front: np.ndarray | None = None


_READ = ReusePolicy[float, Outline]("outline, by its time", lambda then, now: now - then < _KEPT_S)
_SMOOTHED = ReusePolicy[None, Outline]("smoothed outline")


def outlines_of(
    kit: Kit, placings: Sequence[Placing], squares: Sequence[Square]
) -> list[Outline | None]:
    lookup = Lookup(_READ)
    for head, moment, *_ in placings:
        lookup.add(head.face.cache, moment.clock_s)
    views = [(p.head.face.picture.frame, s) for p, s in zip(placings, squares, strict=True)]
    outlines = lookup.fill(kit.each(_read_wide, [views[row] for row in lookup.missing]))
    # A gap that was left for a hand would show the real face once the hand had moved.
    doubted = [
        row
        for row, one in enumerate(outlines)
        if one and front.may_show(placings[row].head.face, squares[row], one.wide_front)
    ]
    near = dict(zip(doubted, kit.each(_read_near, [views[row] for row in doubted]), strict=True))
    return [
        one and _smoothed(placing, square, one, near.get(row))
        for row, (placing, square, one) in enumerate(zip(placings, squares, outlines, strict=True))
    ]


def _smoothed(placing: Placing, square: Square, new: Outline, near: np.ndarray | None) -> Outline:
    face, share = placing.head.face, placing.step_s / _SETTLES_S
    outline, hair, wide, _ = new
    if share < 1 and (last := face.cache.last(_SMOOTHED)):
        outline = last.outline + share * (outline - last.outline)
        hair = last.hair + share * (hair - last.hair)
    in_front = None
    if near is not None:
        to_cells = square.view(HEAD_VIEW).to_pixels(wide.shape[-1])
        in_front = front.in_front(near[0], front.within(wide[0], to_cells, face.picture.size))
    return face.cache.keep(_SMOOTHED, Outline(outline, hair, wide, in_front))


def _cut(kit: Kit, views: Sequence[tuple[Buffer, Square]], width: float) -> Buffer:
    side = kit.framing.parser_px
    transforms = [square.view(width).to_pixels(side) for _, square in views]
    return kit.cut([frame for frame, _ in views], transforms, side)


def _read_wide(kit: Kit, views: Sequence[tuple[Buffer, Square]]) -> list[Outline | None]:
    outputs = kit.run("outline", head=_cut(kit, views, HEAD_VIEW))
    rows = zip(*kit.backend.download_all([outputs[n] for n in Outline._fields[:3]]), strict=True)
    return [Outline(*row) if np.isfinite(sum(map(np.sum, row))) else None for row in rows]


def _read_near(kit: Kit, views: Sequence[tuple[Buffer, Square]]) -> list[np.ndarray]:
    chances = kit.run(kit.setup.scene_parser, crop=_cut(kit, views, 1))["front"]
    return list(kit.backend.download(chances))
