"""From several rounds of one load to means with intervals."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from sfumato.benchmarks.speed.summary import Figures, headline

# Student's t for 95% on both sides, by degrees of freedom. Between entries the larger is used.
_T = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 7: 2.36, 9: 2.26, 14: 2.14, 29: 2.05}


def merge(rounds: Sequence[Figures]) -> Figures:
    """The mean of each figure. `margins` has half the width of its 95% interval."""
    if len(rounds) == 1:
        return rounds[0]
    figures = [headline(point) for point in rounds]
    values = {name: [each.get(name) for each in figures] for name in figures[0]}
    t = _T[max(freedom for freedom in _T if freedom < len(rounds))]
    known = {name: [v for v in each if v is not None] for name, each in values.items()}
    margins = {
        name: t * stdev(each) / math.sqrt(len(each))
        for name, each in known.items()
        if len(each) == len(rounds)
    }
    return {**_mean(rounds), "rounds": values, "margins": margins}


def is_noise(old: float, old_margin: float, new: float, new_margin: float) -> bool:
    """Whether the 95% interval of the difference includes 0."""
    return abs(new - old) <= math.hypot(old_margin, new_margin)


def _mean(values: Sequence[Any]) -> Any:
    known = [value for value in values if value is not None]
    if all(value == values[0] for value in values):
        return values[0]
    if isinstance(known[0], dict):
        names = dict.fromkeys(name for value in known for name in value)
        return {name: _mean([value.get(name) for value in known]) for name in names}
    return fmean(known)
