"""What the parser sees around a real face: the head that is to go, and what is in front."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sfumato.pipeline.cache import Lookup, ReusePolicy
from sfumato.pipeline.compose import front
from sfumato.pipeline.compose.placing import Placing
from sfumato.pipeline.compose.square import Square
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.track import Tracked
from sfumato.runtime.alignment import HEAD_VIEW, MASK_SIZE
from sfumato.runtime.backend import Buffer

_KEPT_S, _SETTLES_S = 0.19, 0.15  # Between readings, a head carries its outline along.
_HAIR_SETTLES_S = 1.0  # In some frames a collar is taken for long hair.


class Outline(NamedTuple):
    """The `outline` graph's outputs, and the weight of what stays in front, all over one view."""

    outline: np.ndarray
    hair: np.ndarray
    wide_front: np.ndarray
    in_front: np.ndarray | None = None


_READ = ReusePolicy[float, Outline]("outline, by its time", lambda then, now: now - then < _KEPT_S)
_SMOOTHED = ReusePolicy[None, Outline]("smoothed outline")


class _Head(NamedTuple):
    face: Tracked
    square: Square


def outlines_of(
    kit: Kit, placings: Sequence[Placing], squares: Sequence[Square]
) -> list[Outline | None]:
    heads = [_Head(one.head.face, square) for one, square in zip(placings, squares, strict=True)]
    lookup = Lookup(_READ)
    entries = [lookup.add(one.head.face.cache, one.moment.clock_s) for one in placings]
    outlines = lookup.fill(kit.each(_read, [heads[row] for row in lookup.missing]))
    # A gap that was left for a hand would show the real face once the hand had moved.
    gaps = {
        row: (heads[row], one)
        for row, one in enumerate(outlines)
        if one and one.in_front is not None and entries[row].uses > 1
    }
    for row, again in zip(gaps, kit.each(_looked_closer, list(gaps.values())), strict=True):
        outlines[row] = again
    return [
        one and _smoothed(placing, one) for placing, one in zip(placings, outlines, strict=True)
    ]


def _smoothed(placing: Placing, new: Outline) -> Outline:
    cache = placing.head.face.cache
    if last := cache.last(_SMOOTHED):
        quick, slow = (min(placing.step_s / s, 1) for s in (_SETTLES_S, _HAIR_SETTLES_S))
        shares = np.array([quick, slow], np.float32)[:, None, None]
        new = new._replace(
            outline=last.outline + shares * (new.outline - last.outline),
            hair=last.hair + slow * (new.hair - last.hair),
        )
    return cache.keep(_SMOOTHED, new)


def _cut(kit: Kit, heads: Sequence[_Head], width: float) -> Buffer:
    side = kit.framing.parser_px
    transforms = [head.square.view(width).to_pixels(side) for head in heads]
    return kit.cut([head.face.picture.frame for head in heads], transforms, side)


def _read(kit: Kit, heads: Sequence[_Head]) -> list[Outline | None]:
    outputs = kit.run("outline", head=_cut(kit, heads, HEAD_VIEW))
    rows = zip(*kit.backend.download_all([outputs[n] for n in Outline._fields[:3]]), strict=True)
    read = [Outline(*row) if np.isfinite(sum(map(np.sum, row))) else None for row in rows]
    doubted = {
        row: (heads[row], one)
        for row, one in enumerate(read)
        if one and front.may_show(*heads[row], one.wide_front)
    }
    closer = dict(zip(doubted, kit.each(_looked_closer, list(doubted.values())), strict=True))
    return [closer.get(row, one) for row, one in enumerate(read)]


def _looked_closer(kit: Kit, heads: Sequence[tuple[_Head, Outline]]) -> list[Outline]:
    """With what is in front, which takes the parser's view of the crop too."""
    parsed = kit.run(kit.setup.scene_parser, crop=_cut(kit, [head for head, _ in heads], 1))
    outlines = []
    for (head, one), near in zip(heads, kit.backend.download(parsed["front"]), strict=True):
        to_cells = head.square.view(HEAD_VIEW).to_pixels(MASK_SIZE)
        wide = front.within(one.wide_front[0], to_cells, head.face.picture.size)
        outlines.append(one._replace(in_front=front.in_front(near[0], wide)))
    return outlines
