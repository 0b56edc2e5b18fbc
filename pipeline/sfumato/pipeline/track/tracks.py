"""One face over time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sfumato.pipeline.cache import Cache
from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.found import Found, Reading
from sfumato.pipeline.find.triage import SURE_SCORE, doubt
from sfumato.pipeline.geometry import translation
from sfumato.pipeline.results import Reason

HOLD_S, HOLD_FRAMES = 0.6, 3  # A lost face stays masked until both have passed.
_SEAM_REACH = 2  # In heights of the face.

Box = tuple[float, float, float, float]


@dataclass(frozen=True, eq=False, repr=False)
class Track:
    """
    Attributes:
        face: As last seen, with its landmarks smoothed.
        embedding: A quick mean, which is drawn. `None` until the face has been read.
        likeness: A slow mean of embeddings, by which the person is known again.
        labels: A slow mean, so that a SAN's changes do not flicker.
        velocity: In pixels a second, with y as the imaginary part.
        missed: Frames since it was last seen.
        sure: It has been a clear face at least once.
        masked: Why it was masked when it was last seen, if it was.
        behind: The number of the track that it was next to when it went missing, or 0.
        unlike: For how many frames on end it has crossed another and not looked like itself.
    """

    number: int
    face: Detection
    seen_s: float
    embedding: np.ndarray | None = None
    likeness: np.ndarray | None = None
    labels: np.ndarray | None = None
    velocity: complex = 0j
    missed: int = 0
    sure: bool = False
    cache: Cache = field(default_factory=Cache)
    masked: Reason | None = Reason.UNCERTAIN
    behind: int = 0
    unlike: int = 0

    def expected_box(self, now_s: float) -> Box:
        x, y, width, height = self.face.box.tolist()
        moved = self.velocity * min(now_s - self.seen_s, HOLD_S)
        return x + moved.real, y + moved.imag, width, height

    def held(self, now_s: float) -> bool:
        return self.missed <= HOLD_FRAMES or (self.sure and now_s - self.seen_s <= HOLD_S)

    def held_box(self, now_s: float) -> np.ndarray:
        """Spans the face whether it stopped where it was last seen or went on moving."""
        last, expected = self.face.box, self.expected_box(now_s)
        corner = np.minimum(last[:2], expected[:2])
        return np.concatenate([corner, np.maximum(last[:2], expected[:2]) + last[2:] - corner])

    def beside(self, faces: Sequence[Detection], period_px: int) -> "Track":
        """Moved across a wrapping picture's seam, if the nearest face is just there."""
        own = _middle(self.face.box.tolist())
        ways = [
            (_middle(face.box.tolist()) - own, turn * period_px)
            for face in faces
            for turn in (0, -1, 1)
        ]
        way, shift = min(ways, key=lambda one: abs(one[0] - one[1]), default=(0, 0))
        if not shift or abs(way - shift) > _SEAM_REACH * self.face.box[3]:
            return self
        return replace(self, face=self.face.moved(translation(shift)))

    def unseen(self, now_s: float) -> "Track":
        track = replace(self, missed=self.missed + 1)
        return track if track.held(now_s) or not track.cache else replace(track, cache=Cache())

    def seen(self, found: Found, now_s: float, unlike: bool = False) -> "Track":
        """A face that is `unlike` this track is taken to be it, but masked and not learnt from."""
        face, reading = found.detection, Reason.UNCERTAIN if unlike else found.reading
        masked = (
            reading if isinstance(reading, Reason) else self.masked and doubt(face, found.given)
        )
        last, velocity = self.face, self.velocity
        box = face.box.tolist()
        if now_s > self.seen_s:
            shift = _middle(box) - _middle(last.box.tolist())
            velocity = (velocity + shift / (now_s - self.seen_s)) / 2 * self.held(now_s)
        # Jitter is smoothed and movement followed at once, so the lag is a few percent of a face.
        if not self.missed and min(face.score, last.score) >= SURE_SCORE:
            step = face.landmarks_xy - last.landmarks_xy
            share = max(map(abs, step.ravel().tolist())) / (0.06 * max(box[2:]) + 1e-9)
            if share < 1:
                face = replace(face, landmarks_xy=last.landmarks_xy + step * max(share, 0.3))
        embedding, likeness, labels = self.embedding, self.likeness, self.labels
        if isinstance(reading, Reading):
            new = reading.embedding
            # A few half-hidden views must not erase who this is.
            likeness = _unit(new if likeness is None else likeness + 0.1 * new)
            # Averaging steadies the drawn features; it never spans what may be two people.
            same = embedding is not None and embedding.dot(new) > 0.7
            embedding = _unit(new + embedding if same else new)
            if reading.labels.size:
                new = reading.labels
                labels = new if labels is None else labels + 0.1 * (new - labels)
        return Track(
            self.number,
            face,
            now_s,
            embedding,
            likeness,
            labels,
            velocity,
            sure=self.sure or face.score >= SURE_SCORE,
            cache=self.cache,
            masked=masked,
            behind=self.behind if unlike else 0,
            unlike=self.unlike + 1 if unlike else 0,
        )


def _middle(box: list[float]) -> complex:
    return complex(box[0] + box[2] / 2, box[1] + box[3] / 2)


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / math.sqrt(vector.dot(vector))
