"""Decides which face continues which track."""

from collections.abc import Collection, Sequence

import numpy as np

from sfumato.pipeline.find.found import Found, Reading
from sfumato.pipeline.geometry import overlap
from sfumato.pipeline.track.tracks import Track

_SAME_PERSON = 0.45  # Cosine between embeddings.
_OTHER_PERSON = 0.15
_MOST_UNLIKE_FRAMES = 30
_HIDING = 1.5  # Hair and ears hide a face from further than a box does.


def match(faces: Sequence[Found], tracks: Sequence[Track], now_s: float) -> dict[int, int]:
    """From a face's index to its track's. Greedy, by overlap and by likeness.

    Likeness keeps people apart as they cross.
    """
    pairs: dict[int, int] = {}
    if not faces or not tracks:
        return pairs
    expected = np.array([track.expected_box(now_s) for track in tracks])
    near = overlap(np.array([face.detection.box for face in faces]), expected)
    near *= [track.held(now_s) for track in tracks]
    likeness = _cosines([_embedding(face) for face in faces], [track.likeness for track in tracks])
    allowed = ((near > 0.15) & ~(likeness < _OTHER_PERSON)) | (likeness > _SAME_PERSON)
    scores = np.where(allowed, near + 3 * np.nan_to_num(likeness, nan=_OTHER_PERSON), -np.inf)
    while np.isfinite(scores).any():
        row, column = divmod(int(scores.argmax()), len(tracks))
        pairs[row] = column
        scores[row], scores[:, column] = -np.inf, -np.inf
    return pairs


def occluders(missing: Collection[int], tracks: Sequence[Track], now_s: float) -> dict[int, int]:
    """From the index of a missing track to the number of the one that it has run into."""
    held = [n for n, track in enumerate(tracks) if track.sure and track.held(now_s)]
    if len(held) < 2:
        return {}
    boxes = np.array([tracks[index].expected_box(now_s) for index in held])
    distances = _apart(boxes[:, None], boxes) + np.diag([np.inf] * len(held))
    return {
        index: tracks[held[row.argmin()]].number
        for index, row in zip(held, distances, strict=True)
        if index in missing and row.min() < _HIDING
    }


def match_crossing(
    faces: Sequence[Found], tracks: Sequence[Track], pairs: dict[int, int], now_s: float
) -> set[int]:
    """Add to `pairs` the faces that come out from behind another, and say which look unlike.

    A half-hidden face reads like nobody. A track of its own would give it a third look.
    """
    fronts = {track.number: track.expected_box(now_s) for track in tracks if track.held(now_s)}
    unlike = set()
    for index, track in enumerate(tracks):
        if track.behind not in fronts or index in pairs.values():
            continue
        for row, face in enumerate(faces):
            box = face.detection.box
            hidden = _apart(box, fronts[track.behind]) < _HIDING
            if row in pairs or not hidden or not 0.6 < box[3] / track.face.box[3] < 1.7:
                continue
            alike = _cosines([_embedding(face)], [track.likeness]).item() >= _OTHER_PERSON
            if alike or track.unlike < _MOST_UNLIKE_FRAMES:
                pairs[row] = index
                unlike |= set() if alike else {row}
                break
    return unlike


def _apart(box: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The distance between two boxes' middles, where 1 means that they just touch."""
    sizes = box[..., 2:] + other[..., 2:]
    between = 2 * (box[..., :2] - other[..., :2]) + box[..., 2:] - other[..., 2:]
    return (np.abs(between) / sizes).max(-1)


def _embedding(face: Found) -> np.ndarray | None:
    return face.reading.embedding if isinstance(face.reading, Reading) else None


def _cosines(rows: Sequence[np.ndarray | None], columns: Sequence[np.ndarray | None]) -> np.ndarray:
    """NaN where either side has no embedding."""
    size = max((len(vector) for vector in (*rows, *columns) if vector is not None), default=1)
    left, right = (
        np.array([np.full(size, np.nan) if v is None else v for v in side])
        for side in (rows, columns)
    )
    return left @ right.T
