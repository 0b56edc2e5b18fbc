"""Hands cached values on from frame to frame by their place, where there is no track yet."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from sfumato.pipeline.cache import Entry, Lookup, ReusePolicy
from sfumato.pipeline.picture import Picture

V = TypeVar("V")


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
