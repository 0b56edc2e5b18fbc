"""One face over time."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sfumato.pipeline.cache import Cache
from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.found import Found, Reading
from sfumato.pipeline.find.triage import LIKELY_SCORE, SURE_SCORE, SUSPECT_SCORE, doubt
from sfumato.pipeline.results import Reason
from sfumato.pipeline.track.following import Template
from sfumato.pipeline.track.identity import Identity
from sfumato.pipeline.track.motion import Motion, place_of

HOLD_S = 0.6  # For so long a lost face is masked even if its pixels are not found.
_RETURN_S = 0.3  # A head that gave way to a mask returns at a fair view, or after so long.
# Hands and mugs seldom score over this, and faces seldom under it. Time above it counts for a
# person, and time below against. A better view needs less time, and from this quality none.
_PERSON_SCORE, _PERSON_S, _PERSON_QUALITY = 0.78, 1.5, 0.4
_LONGEST_FRAME_S = 0.5  # One frame of a slow camera is still only a moment.


@dataclass(frozen=True, eq=False, repr=False)
class Track:
    """
    Attributes:
        face: As last seen, with its landmarks smoothed.
        motion: From its detections, as of the stream's last frame.
        followed: While it is missing, the same with the places at which its pixels were found.
        template: Its pixels, while it is `held`.
        hold_s: For how long it is held if it goes missing.
        missed: Frames since it was last seen, as `missed_s` is the time.
        hidden: It is missing, and has left the picture, is behind someone or was no face.
        masked: Why it was masked when it was last seen, if it was.
        seen_well: It has had a head since it was last out of sight.
        fit_s: For how long it has been fit to keep one.
        evidence_s: For its being a person, which `is_person` says once there has been enough.
    """

    number: int
    face: Detection
    motion: Motion
    identity: Identity = field(default_factory=Identity)
    cache: Cache = field(default_factory=Cache)
    template: Template | None = None
    followed: Motion | None = None
    hold_s: float = 0.0
    missed: int = 0
    missed_s: float = 0.0
    hidden: bool = False
    masked: Reason | None = Reason.UNCERTAIN
    seen_well: bool = False
    fit_s: float = 0.0
    evidence_s: float = 0.0
    is_person: bool = False

    @property
    def box(self) -> np.ndarray:
        """Where it is expected."""
        return (self.followed or self.motion).box(self.face.box)

    @property
    def held(self) -> bool:
        """Whether it is in sight or being followed, and not only remembered."""
        return self.template is not None

    def after(self, step_s: float) -> "Track":
        followed = self.followed and self.followed.after(step_s)
        return replace(self, motion=self.motion.after(step_s), followed=followed)

    def seen(self, found: Found, image: np.ndarray | None, step_s: float) -> "Track":
        """`image` is `None` for a still."""
        face, reading, place = found.detection, found.reading, place_of(found.detection.box)
        step_s, plain = min(step_s, _LONGEST_FRAME_S), face.score >= _PERSON_SCORE
        evidence_s = max(0, self.evidence_s + (step_s if plain else -step_s))
        proven = plain and evidence_s >= _PERSON_S * (1 - face.quality / _PERSON_QUALITY)
        # A face must be seen well to get a head. After that, a poor view takes none away.
        fit = isinstance(reading, Reading) or (reading is Reason.POOR_VIEW and self.seen_well)
        fit_s = self.fit_s + step_s if fit else 0
        if isinstance(reading, Reason) and not fit:
            masked: Reason | None = reading
        else:
            settled = self.seen_well and fit_s > _RETURN_S
            masked = self.masked and doubt(face, any_view=found.given or settled)
        # A doubtful shape is held for as long as it has been seen, less the time that it was faint.
        hold_s = self.hold_s + (step_s if face.score >= SUSPECT_SCORE else -step_s)
        return Track(
            self.number,
            face if self.missed else _steadied(self.face, face),
            self.motion.measured(place, face.score),
            self.identity.with_view(reading) if isinstance(reading, Reading) else self.identity,
            self.cache,
            None if image is None else Template.of(image, place),
            hold_s=HOLD_S if face.score >= SURE_SCORE else min(max(hold_s, 0), HOLD_S),
            masked=masked,
            seen_well=self.seen_well or not masked,
            fit_s=fit_s,
            evidence_s=evidence_s,
            is_person=self.is_person or proven,
        )

    def unseen(self, image: np.ndarray, fronts: Sequence[np.ndarray], step_s: float) -> "Track":
        """`fronts` are the boxes of the faces that it may be behind."""
        track = replace(self, missed=self.missed + 1, missed_s=self.missed_s + step_s)
        if self.template is None:
            return track
        sure, in_time = self.face.score >= SURE_SCORE, self.missed_s + 1e-6 < self.hold_s
        if in_time or (sure and self.is_person):
            # Even a flash that leaves nothing to find must not uncover a face that is trusted.
            trusted = in_time and (sure or (self.face.score >= LIKELY_SCORE and not self.hidden))
            motion = self.followed or self.motion.at_one_size()
            place, going = self.template.search(image, motion, fronts, strict=not trusted)
            # The last that is detected of one who leaves is a doubtful scrap. Only hair follows.
            if place is not None and (sure or not going):
                motion, template = motion.measured(place), self.template.updated(image, place)
                return replace(track, followed=motion, template=template, hidden=False)
            if in_time:
                return replace(track, followed=motion, hidden=going or not trusted)
        return replace(
            track,
            identity=self.identity.without_pixels(),
            cache=self.cache.lasting(),
            template=None,
            followed=None,
            masked=Reason.UNCERTAIN,
            seen_well=False,
        )


def _steadied(last: Detection, face: Detection) -> Detection:
    """Jitter is smoothed and movement followed at once, so the lag is a few percent of a face."""
    if min(face.score, last.score) < SURE_SCORE:
        return face
    step = face.landmarks_xy - last.landmarks_xy
    share = max(map(abs, step.ravel().tolist())) / (0.06 * max(face.box.tolist()[2:]) + 1e-9)
    if share >= 1:
        return face
    return replace(face, landmarks_xy=last.landmarks_xy + step * max(share, 0.3))
