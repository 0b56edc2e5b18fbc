"""Decides which face continues which track."""

from collections.abc import Collection, Sequence

import numpy as np

from sfumato.pipeline.find.found import Found, Reading
from sfumato.pipeline.track.tracks import Track

_SAME_PERSON = 0.45  # Cosine between embeddings.
_OTHER_PERSON = 0.15
_MOST_UNLIKE_FRAMES = 30
_HIDING = 1.5  # Hair and ears hide a face from further than a box does.


def match(faces: Sequence[Found], tracks: Sequence[Track], now_s: float) -> dict[int, int]:
    """From a face's index to its track's. Greedy, by overlap and by likeness.

    Likeness keeps people apart as they cross.
    """
    places = [track.expected_box(now_s) if track.held(now_s) else None for track in tracks]
    options = []
    for row, face in enumerate(faces):
        box = face.detection.box.tolist()
        for column, (track, place) in enumerate(zip(tracks, places, strict=True)):
            near, likeness = _overlap(box, place) if place else 0, _likeness(face, track)
            likeness = _OTHER_PERSON if likeness is None else likeness
            if (near > 0.15 and likeness >= _OTHER_PERSON) or likeness > _SAME_PERSON:
                options.append((-near - 3 * likeness, row, column))
    pairs: dict[int, int] = {}
    for _, row, column in sorted(options):
        if row not in pairs and column not in pairs.values():
            pairs[row] = column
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
            hidden = _apart(box, np.array(fronts[track.behind])) < _HIDING
            if row in pairs or not hidden or not 0.6 < box[3] / track.face.box[3] < 1.7:
                continue
            alike = (_likeness(face, track) or 0) >= _OTHER_PERSON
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


def _overlap(box: Sequence[float], other: Sequence[float]) -> float:
    """Intersection over union. Most pairs of a crowd are far apart, and leave at the first test."""
    width = min(box[0] + box[2], other[0] + other[2]) - max(box[0], other[0])
    if width <= 0:
        return 0
    shared = width * max(min(box[1] + box[3], other[1] + other[3]) - max(box[1], other[1]), 0)
    return shared / (box[2] * box[3] + other[2] * other[3] - shared + 1e-9)


def _likeness(face: Found, track: Track) -> float | None:
    if isinstance(face.reading, Reading) and track.likeness is not None:
        return float(face.reading.embedding.dot(track.likeness))
    return None
