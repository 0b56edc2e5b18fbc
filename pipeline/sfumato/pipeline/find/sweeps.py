"""Searches a batch of pictures. Of a stream's frame, only what has changed is searched.

A candidate keeps its verdict until a cell under it changes. All rests on a stream's own pixels, in
the order of its frames, so any thread may do it and batches make no difference.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sfumato.pipeline.cache import Cache, ReusePolicy
from sfumato.pipeline.find.candidates import CANDIDATE, distinct, propose
from sfumato.pipeline.find.changes import Area, Seen, compare
from sfumato.pipeline.find.detections import FAINT_SCORE, Detection
from sfumato.pipeline.find.seam import once_each
from sfumato.pipeline.find.tiles import Layout, layout_of
from sfumato.pipeline.find.verify import detections, verified
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.picture import Picture

_NONE = np.zeros(0, CANDIDATE)


class Sweep(NamedTuple):
    """What is known of a picture once it has been searched.

    Attributes:
        faces: Down to `FAINT_SCORE`, best first.
        candidates: All of them, with their verdicts.
        seen: `None` if the next frame can learn nothing from this one.
    """

    faces: Sequence[Detection] = ()
    candidates: np.ndarray = _NONE
    layout: Layout | None = None
    seen: Seen | None = None


SWEEP = ReusePolicy[None, Sweep]("the last search")


def sweep(kit: Kit, pictures: Sequence[Picture], caches: Sequence[Cache | None]) -> list[Sweep]:
    """`caches` hold each picture's stream's last sweep, and get the new one."""
    if kit.backend.on_gpu:  # It searches whole frames as fast as the host could compare them.
        caches = [None] * len(pictures)
    # A frame needs its forerunner's verdicts, so only frames of different streams run together.
    waves, turns = defaultdict[int, list[int]](list), Counter[int]()
    for row, cache in enumerate(caches):
        waves[turns[id(cache)]].append(row)
        turns[id(cache)] += cache is not None
    sweeps: dict[int, Sweep] = {}
    for rows in waves.values():
        plans = [_plan(kit, pictures[row], caches[row]) for row in rows]
        for row, done in zip(rows, _search(kit, [pictures[n] for n in rows], plans), strict=True):
            cache = caches[row]
            sweeps[row] = done if cache is None else cache.keep(SWEEP, done)
    return [sweeps[row] for row in range(len(pictures))]


class _Plan(NamedTuple):
    """What still holds of the last sweep, and the `area` to search: `None` for all."""

    kept: Sweep
    area: Area | None = None

    @property
    def is_idle(self) -> bool:
        return self.area is not None and not self.area.cells.any()


def _plan(kit: Kit, picture: Picture, cache: Cache | None) -> _Plan:
    layout = layout_of(kit, picture)
    if cache is None:
        return _Plan(Sweep(layout=layout))
    last = cache.last(SWEEP)
    if last is None or last.layout != layout:
        last = Sweep(layout=layout)
    changed, seen = compare(picture.image, layout.smallest_px, last.seen)
    if not changed.cells.any():
        return _Plan(last._replace(seen=seen), changed)
    stale = changed.touches(last.candidates) | changed.touches(last.candidates["proposed"])
    # A face of which only a part has changed must be found again as a whole.
    faces = last.candidates[stale & (last.candidates["score"] >= FAINT_SCORE)]
    return _Plan(Sweep((), last.candidates[~stale], layout, seen), changed.including(faces))


def _search(kit: Kit, pictures: Sequence[Picture], plans: Sequence[_Plan]) -> list[Sweep]:
    sweeps = [plan.kept for plan in plans]
    if not (rows := [row for row, plan in enumerate(plans) if not plan.is_idle]):
        return sweeps
    pictures = [pictures[row] for row in rows]
    new = propose(kit, pictures, [plans[row].area for row in rows])
    joined = [_joined(plans[row], new[new["picture"] == n], n) for n, row in enumerate(rows)]
    candidates = verified(kit, pictures, np.concatenate(joined, dtype=CANDIDATE))
    for number, (row, picture) in enumerate(zip(rows, pictures, strict=True)):
        own = candidates[candidates["picture"] == number]
        faces = once_each(picture, detections(own))
        sweeps[row] = sweeps[row]._replace(faces=faces, candidates=own)
    return sweeps


def _joined(plan: _Plan, new: np.ndarray, number: int) -> np.ndarray:
    """The kept candidates, and those of the `new` that are in the area."""
    if plan.area is not None:
        new = new[plan.area.touches(new)]
    both = np.concatenate([plan.kept.candidates, new], dtype=CANDIDATE)
    both["picture"] = number
    return distinct(both) if len(both) > len(new) else both
