"""Clips in which every face is known: labelled footage, and clips that are made from photos."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from sfumato.benchmarks.recall.cases import Case, Label
from sfumato.media.video import read_video

_DRIFT_PX_PER_S = 30
_NOISE_LEVELS = 2


class Frame(NamedTuple):
    """`people` has each labelled face by its owner's number."""

    time_s: float
    image: np.ndarray
    people: Mapping[int, Label]


def filmed(path: Path, rate: float) -> Iterator[Frame]:
    """At most `rate` frames a second, with the labels in the CSV file of its name, if there is one.

    Its columns are frame (from 0), person, x, y, width, height and valid.
    """
    labels: dict[int, dict[int, Label]] = defaultdict(dict)
    if (table := path.with_suffix(".csv")).exists():
        for row in csv.DictReader(table.read_text(encoding="utf-8-sig").splitlines()):
            x, y, width, height = (float(row[key]) for key in ("x", "y", "width", "height"))
            label = Label((x, y, width, height), valid=bool(int(row["valid"])))
            labels[int(row["frame"])][int(row["person"])] = label
    last = -1
    for number, frame in enumerate(read_video(path)):
        if (turn := int(frame.shown.time_s * rate + 0.05)) > last:
            last = turn
            yield Frame(frame.shown.time_s, frame.image, labels[number])


def drifting(case: Case, rate: float, seconds: float) -> Iterator[Frame]:
    """A photo as a noisy camera sees it that moves a little."""
    random, size = np.random.default_rng(0), case.image.shape[1::-1]
    for number in range(round(seconds * rate)):
        x, y = np.multiply((1, 0.4), _DRIFT_PX_PER_S * (number / rate - seconds / 2))
        shift = np.array([[1, 0, x], [0, 1, y]])
        image = cv2.warpAffine(case.image, shift, size, borderMode=cv2.BORDER_REPLICATE)
        noise = random.integers(-_NOISE_LEVELS, _NOISE_LEVELS + 1, (*size[::-1], 1), np.int16)
        people = {
            person: replace(label, box=(label.box[0] + x, label.box[1] + y, *label.box[2:]))
            for person, label in enumerate(case.labels)
        }
        yield Frame(number / rate, (image + noise).clip(0, 255).astype(np.uint8), people)


def in_turn(cases: Sequence[Case], rate: float, seconds: float) -> Iterable[Frame]:
    """Each photo's one person stands in the same spot for so long, with no pause between."""
    for person, case in enumerate(cases):
        for time_s, image, people in drifting(case, rate, seconds):
            yield Frame(person * seconds + time_s, image, {person: people[0]})
