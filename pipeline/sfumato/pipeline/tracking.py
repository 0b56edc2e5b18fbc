"""Follows faces from frame to frame. No pixels and no networks."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.triage import SURE_SCORE, SUSPECT_SCORE
from sfumato.pipeline.geometry import overlap

if TYPE_CHECKING:
    from sfumato.pipeline.work import Appearance

HOLD_S, HOLD_FRAMES = 0.6, 3  # A lost face stays masked until both have passed.
MEMORY_S = 5.0  # Within this time a returning person gets the same track, and so the same look.
_MOST_REMEMBERED = 256
_SAME_PERSON = 0.45  # Cosine between embeddings.
_OTHER_PERSON = 0.15
_FRAME_S = 1 / 30


@dataclass(eq=False)
class Track:
    number: int
    face: Detection
    seen_s: float
    embedding: np.ndarray | None = field(default=None, repr=False)
    likeness: np.ndarray | None = field(default=None, repr=False)  # A slow mean of embeddings.
    labels: np.ndarray | None = field(default=None, repr=False)
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))  # Pixels a second.
    missed: int = 0
    sure: bool = False
    appearance: "Appearance | None" = None

    def expected_box(self, now_s: float) -> np.ndarray:
        return self.face.box + np.concatenate(
            [self.velocity * min(now_s - self.seen_s, HOLD_S), [0, 0]]
        )

    def held(self, now_s: float) -> bool:
        return self.missed <= HOLD_FRAMES or (self.sure and now_s - self.seen_s <= HOLD_S)

    def held_box(self, now_s: float) -> np.ndarray:
        """Spans the face whether it stopped where it was last seen or went on moving."""
        last, expected = self.face.box, self.expected_box(now_s)
        corner = np.minimum(last[:2], expected[:2])
        return np.concatenate([corner, np.maximum(last[:2], expected[:2]) + last[2:] - corner])

    def settle(self, labels: np.ndarray) -> np.ndarray:
        """A slow mean of the estimated labels, so that a SAN's changes do not flicker."""
        self.labels = labels if self.labels is None else self.labels + 0.1 * (labels - self.labels)
        return self.labels

    def observe(self, face: Detection, embedding: np.ndarray | None, now_s: float) -> None:
        last = self.face
        shift = face.box[:2] + face.box[2:] / 2 - last.box[:2] - last.box[2:] / 2
        if now_s > self.seen_s:
            self.velocity = (self.velocity + shift / (now_s - self.seen_s)) / 2 * self.held(now_s)
        # Jitter is smoothed and movement followed at once, so the lag is a few percent of a face.
        step = face.landmarks_xy - last.landmarks_xy
        follow = np.clip(np.abs(step).max() / (0.06 * face.box[2:].max() + 1e-9), 0.3, 1)
        smooth = not self.missed and min(face.score, last.score) >= SURE_SCORE
        self.face = Detection(
            face.box, last.landmarks_xy + step * (follow if smooth else 1), face.score
        )
        if embedding is not None:
            # A few half-hidden views must not erase who this is.
            self.likeness = _unit(
                embedding if self.likeness is None else self.likeness + 0.1 * embedding
            )
            # Averaging steadies the drawn features; it never spans what may be two people.
            if self.embedding is not None and self.embedding @ embedding > 0.7:
                embedding = embedding + self.embedding
            self.embedding = _unit(embedding)
        self.seen_s, self.missed = now_s, 0
        self.sure |= face.score >= SURE_SCORE


class Stream:
    """The state of one camera or video. Looks follow from `stream_id`; an empty one is random."""

    def __init__(self, stream_id: bytes | str = "") -> None:
        self.stream_id = stream_id or secrets.token_bytes(16)
        self._tracks: list[Track] = []
        self._count = 0
        self._now_s = 0.0
        self._timestamp_s: float | None = None

    def update(
        self,
        faces: Sequence[Detection],
        embeddings: Sequence[np.ndarray | None],
        timestamp_s: float | None = None,
    ) -> tuple[list[Track | None], list[tuple[int, np.ndarray]]]:
        """Take in one frame's faces, with their unit embeddings where they have any.

        Returns each face's track (`None` for a faint one that continues no track), and the
        number and box of each lost face that must stay masked.
        """
        self._tick(timestamp_s)
        tracks = self._match(faces, embeddings)
        matched = {track for track in tracks if track}
        for track in self._tracks:
            track.missed += track not in matched
        for index, (face, embedding) in enumerate(zip(faces, embeddings, strict=True)):
            if tracks[index] is None and face.score >= SUSPECT_SCORE:
                self._count += 1
                self._tracks.append(Track(self._count, face, self._now_s))
                tracks[index] = self._tracks[-1]
            if found := tracks[index]:
                found.observe(face, embedding, self._now_s)
        self._forget()
        lost = [track for track in self._tracks if track.missed and track.held(self._now_s)]
        return tracks, [(track.number, track.held_box(self._now_s)) for track in lost]

    def _tick(self, timestamp_s: float | None) -> None:
        """A clock that only runs forwards, whatever the camera's does."""
        step = 0.0 if None in (timestamp_s, self._timestamp_s) else timestamp_s - self._timestamp_s  # type: ignore[operator]
        self._now_s += min(step, MEMORY_S) if step > 1e-4 else _FRAME_S
        self._timestamp_s = timestamp_s

    def _match(
        self, faces: Sequence[Detection], embeddings: Sequence[np.ndarray | None]
    ) -> list[Track | None]:
        """Greedy, by overlap and likeness. Likeness keeps people apart as they cross."""
        assigned: list[Track | None] = [None] * len(faces)
        if not faces or not self._tracks:
            return assigned
        expected = np.array([track.expected_box(self._now_s) for track in self._tracks])
        near = overlap(np.array([face.box for face in faces]), expected)
        near *= [track.held(self._now_s) for track in self._tracks]
        likeness = _cosines(embeddings, [track.likeness for track in self._tracks])
        allowed = ((near > 0.15) & ~(likeness < _OTHER_PERSON)) | (likeness > _SAME_PERSON)
        scores = np.where(allowed, near + 3 * np.nan_to_num(likeness, nan=_OTHER_PERSON), -np.inf)
        while np.isfinite(scores).any():
            row, column = divmod(int(scores.argmax()), len(self._tracks))
            assigned[row] = self._tracks[column]
            scores[row], scores[:, column] = -np.inf, -np.inf
        return assigned

    def _forget(self) -> None:
        held = [track for track in self._tracks if track.held(self._now_s)]
        gone = [track for track in self._tracks if not track.held(self._now_s)]
        for track in gone:
            track.appearance = None
        recent = [t for t in gone if t.embedding is not None and self._now_s - t.seen_s < MEMORY_S]
        self._tracks = held + recent[:_MOST_REMEMBERED]


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


def _cosines(rows: Sequence[np.ndarray | None], columns: Sequence[np.ndarray | None]) -> np.ndarray:
    """NaN where either side has no embedding."""
    size = max((len(vector) for vector in (*rows, *columns) if vector is not None), default=1)
    left, right = (
        np.array([np.full(size, np.nan) if v is None else v for v in side])
        for side in (rows, columns)
    )
    return left @ right.T
