"""Decides which face continues which track."""

from collections.abc import Sequence

import numpy as np

from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.geometry import overlap
from sfumato.pipeline.track.tracks import Track

_SAME_PERSON = 0.45  # Cosine between embeddings.
_OTHER_PERSON = 0.15


def match(
    faces: Sequence[Detection],
    embeddings: Sequence[np.ndarray | None],
    tracks: Sequence[Track],
    now_s: float,
) -> dict[int, int]:
    """From a face's index to its track's. Greedy, by overlap and by likeness.

    Likeness keeps people apart as they cross.
    """
    pairs: dict[int, int] = {}
    if not faces or not tracks:
        return pairs
    expected = np.array([track.expected_box(now_s) for track in tracks])
    near = overlap(np.array([face.box for face in faces]), expected)
    near *= [track.held(now_s) for track in tracks]
    likeness = _cosines(embeddings, [track.likeness for track in tracks])
    allowed = ((near > 0.15) & ~(likeness < _OTHER_PERSON)) | (likeness > _SAME_PERSON)
    scores = np.where(allowed, near + 3 * np.nan_to_num(likeness, nan=_OTHER_PERSON), -np.inf)
    while np.isfinite(scores).any():
        row, column = divmod(int(scores.argmax()), len(tracks))
        pairs[row] = column
        scores[row], scores[:, column] = -np.inf, -np.inf
    return pairs


def _cosines(rows: Sequence[np.ndarray | None], columns: Sequence[np.ndarray | None]) -> np.ndarray:
    """NaN where either side has no embedding."""
    size = max((len(vector) for vector in (*rows, *columns) if vector is not None), default=1)
    left, right = (
        np.array([np.full(size, np.nan) if v is None else v for v in side])
        for side in (rows, columns)
    )
    return left @ right.T
