"""The one way in which anything is kept from frame to frame.

An `Entry` is a value and what it was made from. A `ReusePolicy` names a kind of value, and says
when one is stale. A `Cache` holds one entry of each kind for a track or a scene, and goes with it.

Policies count frames or the stream's own clock, so a rerun repeats, however it falls into batches.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

S = TypeVar("S")
V = TypeVar("V")

# A value that others are made from carries a number from here, which they keep as their source.
new_serial: Callable[[], int] = itertools.count(1).__next__


@dataclass(eq=False, repr=False)
class Entry(Generic[V]):
    """Changed only by the `Lookup` that made it. `value` is `None` until then, or after a fault."""

    value: V | None
    source: Any = None
    uses: int = 1


@dataclass(frozen=True, eq=False)
class ReusePolicy(Generic[S, V]):
    """
    Attributes:
        serves: Whether a value that was made from a kept source will do for a new source.
        most_uses: The most frames for which one value serves.
        kept: What an entry keeps of its source.
        lasting: It stays while its track is out of sight, so it must hold nothing of a real face.
    """

    name: str
    serves: Callable[[Any, S], bool] = operator.eq
    most_uses: float = math.inf
    kept: Callable[[S], object] = lambda source: source
    lasting: bool = False

    def allows(self, entry: Entry[V], source: S) -> bool:
        return entry.uses < self.most_uses and self.serves(entry.source, source)


class Cache(dict[ReusePolicy[Any, Any], Entry[Any]]):
    """Entries are replaced and never changed, so a shallow copy is enough to undo a batch."""

    def value(self, policy: ReusePolicy[S, V], source: S, make: Callable[[], V]) -> V:
        """The kept value if it serves, and otherwise a new one, which is kept."""
        entry = self.get(policy)
        if entry and entry.value is not None and policy.allows(entry, source):
            self[policy] = Entry(entry.value, entry.source, entry.uses + 1)
            return entry.value
        self[policy] = Entry(value := make(), policy.kept(source))
        return value

    def lasting(self) -> "Cache":
        return Cache({policy: entry for policy, entry in self.items() if policy.lasting})

    def last(self, policy: ReusePolicy[None, V]) -> V | None:
        """Of a running value, such as a mean. Each frame makes the next from it, and keeps that."""
        return self[policy].value if policy in self else None

    def keep(self, policy: ReusePolicy[None, V], value: V) -> V:
        self[policy] = Entry(value)
        return value


class Lookup(Generic[S, V]):
    """`Cache.value` for the rows of a batch, so that one run of a network makes all new values.

    Add each stream's rows in the order of its frames, make a value for each row in `missing`, and
    `fill` them in. A later frame can share the value that an earlier one is waiting for.
    """

    def __init__(self, policy: ReusePolicy[S, V]) -> None:
        self.policy = policy
        self.missing: list[int] = []
        self._rows: list[Entry[V]] = []
        self._makers: dict[Entry[V], int] = {}

    def is_new(self, entry: Entry[V]) -> bool:
        """Whether its value is one of those that this batch makes."""
        return entry in self._makers

    def is_sound(self, entry: Entry[V]) -> bool:
        return entry.value is not None or self.is_new(entry)

    def kept(self, cache: Cache) -> Entry[V] | None:
        """Stale or not."""
        entry = cache.get(self.policy)
        return entry if entry and self.is_sound(entry) else None

    def add(self, cache: Cache, source: S) -> Entry[V]:
        cache[self.policy] = entry = self.follow(self.kept(cache), source)
        return entry

    def follow(self, kept: Entry[V] | None, source: S | None) -> Entry[V]:
        """Adds a row whose last entry was `kept`. With no source, its value serves nothing else."""
        if kept and source is not None and self.policy.allows(kept, source):
            entry = Entry(kept.value, kept.source, kept.uses + 1)
            if self.is_new(kept):
                self._makers[entry] = self._makers[kept]
        else:
            entry = Entry(None, None if source is None else self.policy.kept(source))
            self._makers[entry] = len(self.missing)
            self.missing.append(len(self._rows))
        self._rows.append(entry)
        return entry

    def fill(self, made: Sequence[V | None]) -> list[V | None]:
        """Every row's value. `made` has one for each of `missing`, or `None` for a fault."""
        for entry, index in self._makers.items():
            entry.value = made[index]
        return [entry.value for entry in self._rows]
