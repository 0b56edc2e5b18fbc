"""Decides which face continues which track, in the manner of Deep SORT: by motion and appearance.

Each pair gets the log odds that the face is the track's and not a newcomer's.
"""

from collections.abc import Sequence

import numpy as np

from sfumato.pipeline.find.found import Found, Reading
from sfumato.pipeline.find.triage import SURE_SCORE
from sfumato.pipeline.geometry import overlap
from sfumato.pipeline.track.motion import Motion, place_of
from sfumato.pipeline.track.tracks import Track

_ROOM = 2.5  # The logarithm of the room in which a newcomer may appear, in a motion's units.
_FREEDOM = 4  # Of Student's t. A half-hidden face's box leaps more often than a Gaussian allows.
_EVEN_COSINE, _PER_COSINE = 0.35, 15.0
# Hardly one pair of strangers in a thousand reaches this cosine, so over it a face is the track's
# wherever it is. A clear view that stays under it, less an allowance for its flaws, never is.
_SAME_COSINE, _PER_FLAW, _CLEAR_QUALITY = 0.6, 0.8, 0.3
_ANYWHERE = _PER_COSINE * (_EVEN_COSINE - _SAME_COSINE)
_YOUNG_S = 1.0
_LEAST_OVERLAP = 0.2


def associate(faces: Sequence[Found], tracks: Sequence[Track], period_px: int) -> dict[int, int]:
    """From a face's index to its track's. `period_px` is 0 unless the picture wraps round."""
    if not faces or not tracks:
        return {}
    appearance = _by_appearance(faces, tracks)
    motion = _by_motion(faces, [track.motion for track in tracks], period_px)
    if any(track.followed for track in tracks):  # Pixels can lead astray, so either will do.
        followed = [track.followed or track.motion for track in tracks]
        motion = np.maximum(motion, _by_motion(faces, followed, period_px))
    odds = motion + appearance
    sure = np.array([face.detection.score >= SURE_SCORE for face in faces])
    if gone := [n for n, track in enumerate(tracks) if track.missed and track.is_person]:
        # Someone who comes out from behind another is often known only after a few frames.
        best = appearance[:, gone].max(1)
        young = [track.evidence_s < _YOUNG_S and not track.missed for track in tracks]
        weaker = (appearance < best[:, None]) | [not track.is_person for track in tracks]
        odds[np.outer(sure & (best > -_ANYWHERE), young) & weaker] = -np.inf
    if not sure.all():
        # A hand that took the track of a dropped face would take its mask away too.
        boxes = np.array([face.detection.box for face in faces])
        near = overlap(boxes, np.array([track.box for track in tracks])) > _LEAST_OVERLAP
        odds[~sure[:, None] & ~(near & [track.held for track in tracks])] = -np.inf
    possible = np.argwhere(odds > 0).tolist()
    pairs: dict[int, int] = {}
    for row, column in sorted(possible, key=lambda at: (not sure[at[0]], -odds[at[0], at[1]])):
        if row not in pairs and column not in pairs.values():
            pairs[row] = column
    return pairs


def _by_motion(faces: Sequence[Found], motions: Sequence[Motion], period_px: int) -> np.ndarray:
    places = np.array([place_of(face.detection.box) for face in faces])
    expected = np.array([motion.place for motion in motions])
    spreads = np.array([motion.spread for motion in motions])
    errors = places[:, None] - expected
    if period_px:
        errors[..., 0] = (errors[..., 0] + period_px / 2) % period_px - period_px / 2
    errors[..., :2] /= np.exp(expected[:, 2:])
    surprise = (_FREEDOM + 3) / 2 * np.log1p(((errors / spreads) ** 2).sum(2) / _FREEDOM)
    return np.maximum(_ROOM - np.log(spreads).sum(1) - surprise, _ANYWHERE)


def _by_appearance(faces: Sequence[Found], tracks: Sequence[Track]) -> np.ndarray:
    odds = np.zeros((len(faces), len(tracks)))
    views = {n: face.reading for n, face in enumerate(faces) if isinstance(face.reading, Reading)}
    known = {n: t.identity.reading for n, t in enumerate(tracks) if t.identity.embeddings.size}
    if views and known:
        new, old = (np.array([r.embedding for r in side.values()]) for side in (views, known))
        quality = np.minimum.outer(*([r.quality for r in side.values()] for side in (views, known)))
        cosines = new @ old.T
        stranger = (quality > _CLEAR_QUALITY) & (cosines < _SAME_COSINE - _PER_FLAW * (1 - quality))
        odds[np.ix_(list(views), list(known))] = np.where(
            stranger, -np.inf, _PER_COSINE * (cosines - _EVEN_COSINE)
        )
    return odds
