"""A square of a picture as the source of a cached value, which serves while the pixels stay.

The choice rests on pixels alone, so it cannot mistake one person for another.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import cv2
import numpy as np

from sfumato.pipeline.cache import Entry, Lookup, ReusePolicy
from sfumato.pipeline.picture import Picture

V = TypeVar("V")
_SIDE = 24
_NEAR = 0.15  # Of a region's width. Further off, it is another region.
_MIDDLE = (_SIDE - 1) / 2 * (1 + 1j)


class Region(NamedTuple):
    """`across` runs along its top edge; points are x + iy. `slack` scales the change allowed."""

    image: np.ndarray
    centre: complex
    across: complex
    slack: float = 1

    def pixels(self) -> np.ndarray:
        step = self.across / _SIDE
        corner = self.centre - step * _MIDDLE
        back = np.array([[step.real, -step.imag, corner.real], [step.imag, step.real, corner.imag]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(self.image, back, (_SIDE, _SIDE), None, flags, cv2.BORDER_REPLICATE)


class _Thumbnail(NamedTuple):
    centre: complex
    across: complex
    pixels: np.ndarray

    @classmethod
    def of(cls, region: Region) -> "_Thumbnail":
        return cls(region.centre, region.across, region.pixels())

    def is_like(self, region: Region, change: float, follows: bool) -> bool:
        moved = abs(region.centre - self.centre) + abs(region.across - self.across) / 2
        if moved > _NEAR * abs(self.across):
            return False
        # Landmarks jitter even where the pixels stand still.
        views = [Region(region.image, self.centre, self.across), *[region] * follows]
        most = change * region.slack * _SIDE * cv2.norm(cv2.meanStdDev(self.pixels)[1])
        return any(cv2.norm(view.pixels(), self.pixels) <= most for view in views)


def while_unchanged(
    name: str, change: float, frames: int, follows: bool = True
) -> ReusePolicy[Region, Any]:
    """`change` is the most that still looks the same, as a share of the region's own contrast.

    With `follows`, a region that has moved is looked at where it is, as well as where it was.
    """
    serves = partial(_Thumbnail.is_like, change=change, follows=follows)
    return ReusePolicy(name, serves, frames, _Thumbnail.of)


class _Placed(Protocol):
    @property
    def centre(self) -> complex: ...


R = TypeVar("R", bound=_Placed)


def by_place(
    policy: ReusePolicy[R, V], pictures: Sequence[tuple[Picture, Sequence[R | None]]]
) -> Lookup[R, V]:
    """A row for each region, for stages that come before tracking. `None` is never reused.

    A region takes over the nearest entry of its stream's last frame, and the rest are dropped.
    So an entry goes with the first frame that lacks its face, and never outlives a track or scene.
    """
    lookup = Lookup(policy)
    for picture, regions in pictures:
        if picture.regions is None:
            for _ in regions:
                lookup.follow(None, None)
            continue
        last = picture.regions[policy].value if policy in picture.regions else ()
        earlier = [
            one for one in last or () if one.uses < policy.most_uses and lookup.is_sound(one)
        ]
        now = []
        for region in regions:
            nearest = _nearest(earlier, region.centre) if region else None
            entry = lookup.follow(nearest, region)
            if nearest and entry.uses > 1:
                earlier.remove(nearest)
            now += [entry] if region else []
        picture.regions[policy] = Entry(now)
    return lookup


def _nearest(entries: Sequence[Entry[V]], centre: complex) -> Entry[V] | None:
    return min(entries, key=lambda entry: abs(entry.source.centre - centre), default=None)
