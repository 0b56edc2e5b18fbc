"""Spares a network's run on a part of a stream's picture that looks as it did for the last run.

The choice rests on pixels alone, and never on a track or an answer. So it cannot mistake one person
for another, and it is the same however frames fall into batches.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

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
        follows: A place that has moved is looked at where it now is, and not where it was.
    """

    name: str
    change: float
    frames: int
    follows: bool = True


class Place(NamedTuple):
    """A square of a picture. `across` runs along its top edge; points are x + iy.

    An answer serves only places with the same `question`.
    """

    picture: Picture
    centre: complex
    across: complex
    question: object = None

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
    question: object
    pixels: np.ndarray
    answer: Any = None

    def is_like(self, place: Place, habit: Habit) -> bool:
        moved = abs(place.centre - self.centre) + abs(place.across - self.across) / 2
        if moved > _NEAR * abs(self.across) or place.question != self.question:
            return False
        seen = place if habit.follows else Place(place.picture, self.centre, self.across)
        contrast = _SIDE * cv2.norm(cv2.meanStdDev(self.pixels)[1])
        return cv2.norm(seen.pixels(), self.pixels) <= habit.change * contrast


def spared(
    habit: Habit,
    places: Sequence[Place | None],
    work: Callable[[list[int]], Sequence[T | None]],
) -> list[T | None]:
    """An answer for each place. `work` gives those of some rows, or `None` for a fault.

    A stream's places must be in the order of its frames. `None` is always worked on.
    """
    fresh: dict[_Glimpse, int] = {}
    always = [
        row for row, place in enumerate(places) if not place or place.picture.glimpses is None
    ]
    chosen: dict[int, _Glimpse] = {}
    watched = ((row, p) for row, p in enumerate(places) if p and p.picture.glimpses is not None)
    for picture, group in groupby(watched, lambda pair: pair[1].picture):
        assert picture.glimpses is not None
        earlier: dict[_Glimpse, int] = {
            glimpse: uses
            for glimpse, uses in picture.glimpses.get(habit.name, {}).items()
            if uses < habit.frames and (glimpse.answer is not None or glimpse in fresh)
        }
        now = {}
        for row, place in group:
            near = min(earlier, key=lambda one: abs(one.centre - place.centre), default=None)
            if near is None or not near.is_like(place, habit):
                near = _Glimpse(place.centre, place.across, place.question, place.pixels())
                fresh[near] = row
            chosen[row], now[near] = near, earlier.pop(near, 0) + 1
        picture.glimpses[habit.name] = now
    rows = sorted([*always, *fresh.values()])
    answers = dict(zip(rows, work(rows) if rows else (), strict=True))
    for glimpse, row in fresh.items():
        glimpse.answer = answers[row]
    return [chosen[row].answer if row in chosen else answers[row] for row in range(len(places))]
