"""Judges what a tool did to pictures by their pixels, and not by what it reports."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np

from sfumato.benchmarks.recall.cases import Case, Label, rolled
from sfumato.benchmarks.recall.tools import Answer
from sfumato.pipeline.geometry import clip_box, overlap

Verdicts = Iterator[tuple[str, bool]]  # The row of the table, and whether this one counts in it.
_MIDDLE = 0.6
_ALTERED_GREYS, _ALTERED_SHARE, _BLUR_PX = 12, 0.003, 5
_NEAR = 3.0  # A labelled box grown this much holds the head and its mask.


def _grey(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def is_hidden(before: np.ndarray, after: np.ndarray, label: Label) -> bool:
    """The middle of the box has changed by more than a quarter of its standard deviation."""
    width, height = (max(1, round(side * _MIDDLE)) for side in label.box[2:])
    side = max(width, height)
    real, new = (
        _grey(rolled(image, label.centre - 0.5, -label.roll_degrees, 1, side)).astype(float)[
            (side - height) // 2 : (side + height) // 2, (side - width) // 2 : (side + width) // 2
        ]
        for image in (before, after)
    )
    return bool(abs(new - real).mean() > real.std() / 4)


def is_altered(before: np.ndarray, after: np.ndarray, boxes: Iterable[np.ndarray]) -> bool:
    """Further than one box from each of the faces."""
    change = cv2.blur(cv2.absdiff(_grey(before), _grey(after)), (_BLUR_PX, _BLUR_PX))
    altered = change > _ALTERED_GREYS
    for box in boxes:
        x, y, width, height = clip_box(box, altered.shape[::-1], _NEAR)
        altered[y : y + height, x : x + width] = False
    return bool(altered.mean() > _ALTERED_SHARE)


def of_photo(case: Case, answer: Answer) -> Verdicts:
    for label in case.labels:
        if label.valid and label.box[3] >= 16:
            band = "32 px and more" if label.box[3] >= 32 else "16 to 31 px"
            yield f"Labelled faces hidden, {band}", is_hidden(case.image, answer.frame, label)
        if label.clear and answer.heads is not None:
            shares = overlap(np.array([label.box]), np.reshape(answer.heads, (-1, 4)))
            yield "Clear faces that get a new face", bool((shares > 0.3).any())
    boxes = (np.array(label.box) for label in case.labels)
    yield "Photos altered far from any face", is_altered(case.image, answer.frame, boxes)


def of_empty(case: Case, answer: Answer) -> Verdicts:
    yield "Photos with no face that get a mark", bool((case.image != answer.frame).any())
    if answer.heads is not None:
        yield "Photos with no face that get a head", bool(answer.heads)


def of_rolled(case: Case, answer: Answer) -> Verdicts:
    for label in case.labels:
        through = not is_hidden(case.image, answer.frame, label)
        start = 60 * min(2, int(abs(label.roll_degrees) // 60))
        for group in (
            "first frames" if case.streamed else "stills",
            "size 36 to 59 px" if label.box[3] < 60 else "size 60 to 110 px",
            f"roll {start:3} to {start + 60} degrees",
        ):
            yield f"Rolled faces that come through: {group}", through


def of_small(case: Case, answer: Answer) -> Verdicts:
    height, width = case.image.shape[:2]
    for label in case.labels:
        row = f"Faces of {label.box[3]:.0f} px at {width} x {height} that come through"
        yield row, not is_hidden(case.image, answer.frame, label)


def of_cut(case: Case, answer: Answer) -> Verdicts:
    for label in case.labels:
        row = f"Faces cut by the edge that come through: {label.in_view:.0%} in view"
        yield row, not is_hidden(case.image, answer.frame, label)


def tally(verdicts: Iterable[tuple[str, bool]]) -> dict[str, Sequence[bool]]:
    rows = defaultdict(list)
    for row, verdict in verdicts:
        rows[row].append(verdict)
    return dict(sorted(rows.items()))
