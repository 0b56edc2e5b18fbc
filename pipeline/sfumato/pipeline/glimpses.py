"""Spares a network's run on a part of a stream's picture that looks as it did for the last run.

The choice rests on pixels alone, and never on a track or an answer. So it cannot mistake one person
for another, and it is the same however frames fall into batches.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Generic, NamedTuple, TypeVar

import cv2
import numpy as np

from sfumato.pipeline.picture import Picture

T = TypeVar("T")
_SIDE = 24
_NEAR = 0.15  # Of a place's width. Further off, it is another place.
_MIDDLE = (_SIDE - 1) / 2 * (1 + 1j)


class Habit(NamedTuple):
    """
    Attributes:
        change: The most that still looks the same, as a share of the place's own contrast.
        frames: The most for which one answer serves.
        follows: A place that has moved is looked at where it now is, as well as where it was.
    """

    name: str
    change: float
    frames: int
    follows: bool = True


class Place(NamedTuple):
    """A square of a picture. `across` runs along its top edge; points are x + iy.

    `slack` multiplies a habit's `change`.
    """

    picture: Picture
    centre: complex
    across: complex
    slack: float = 1

    def pixels(self) -> np.ndarray:
        step = self.across / _SIDE
        corner = self.centre - step * _MIDDLE
        back = np.array([[step.real, -step.imag, corner.real], [step.imag, step.real, corner.imag]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(
            self.picture.image, back, (_SIDE, _SIDE), None, flags, cv2.BORDER_REPLICATE
        )


@dataclass(eq=False, repr=False)
class _Glimpse:
    centre: complex
    across: complex
    pixels: np.ndarray
    answer: Any = None

    def is_like(self, place: Place, habit: Habit) -> bool:
        moved = abs(place.centre - self.centre) + abs(place.across - self.across) / 2
        if moved > _NEAR * abs(self.across):
            return False
        # Landmarks jitter even where the pixels stand still.
        views = [Place(place.picture, self.centre, self.across), *[place] * habit.follows]
        most = habit.change * place.slack * _SIDE * cv2.norm(cv2.meanStdDev(self.pixels)[1])
        return any(cv2.norm(view.pixels(), self.pixels) <= most for view in views)


class Sparing(Generic[T]):
    """Says which `rows` of the places need a run, and then gives an answer for every place.

    A stream's places must be in the order of its frames, and a picture's must come all at once.
    `None` always needs a run.
    """

    def __init__(self, habit: Habit, places: Sequence[Place | None]) -> None:
        self._count = len(places)
        self._fresh: dict[_Glimpse, int] = {}
        self._chosen: dict[int, _Glimpse] = {}
        watched = ((row, p) for row, p in enumerate(places) if p and p.picture.glimpses is not None)
        for picture, group in groupby(watched, lambda pair: pair[1].picture):
            self._compare(habit, picture, group)
        unwatched = (row for row in range(len(places)) if row not in self._chosen)
        self.rows = sorted([*unwatched, *self._fresh.values()])

    def _compare(self, habit: Habit, picture: Picture, places: Iterable[tuple[int, Place]]) -> None:
        assert picture.glimpses is not None
        earlier: dict[_Glimpse, int] = {
            glimpse: uses
            for glimpse, uses in picture.glimpses.get(habit.name, {}).items()
            if uses < habit.frames and (glimpse.answer is not None or glimpse in self._fresh)
        }
        now = {}
        for row, place in places:
            near = min(earlier, key=lambda one: abs(one.centre - place.centre), default=None)
            if near is None or not near.is_like(place, habit):
                near = _Glimpse(place.centre, place.across, place.pixels())
                self._fresh[near] = row
            self._chosen[row], now[near] = near, earlier.pop(near, 0) + 1
        picture.glimpses[habit.name] = now

    def answers(self, new: Sequence[T | None]) -> list[T | None]:
        """`new` has an answer for each of `rows`, or `None` for a fault."""
        by_row = dict(zip(self.rows, new, strict=True))
        for glimpse, row in self._fresh.items():
            glimpse.answer = by_row[row]
        by_row |= {row: glimpse.answer for row, glimpse in self._chosen.items()}
        return [by_row[row] for row in range(self._count)]


def spared(
    habit: Habit,
    places: Sequence[Place | None],
    work: Callable[[list[int]], Sequence[T | None]],
) -> list[T | None]:
    """An answer for each place. `work` gives those of the rows that need a run."""
    sparing = Sparing[T](habit, places)
    return sparing.answers(work(sparing.rows) if sparing.rows else ())
