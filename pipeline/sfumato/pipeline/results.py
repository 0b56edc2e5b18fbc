"""What comes back for a picture."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from sfumato.pipeline.errors import InputError


class Status(StrEnum):
    PROTECTED = "protected"
    MASKED = "masked"


class Reason(StrEnum):
    """Why a face was masked."""

    TOO_SMALL = "too_small"
    TOO_TURNED = "too_turned"
    OVER_CAP = "over_cap"
    LOST = "lost"
    UNCERTAIN = "uncertain"
    ALIGNMENT_FAILED = "alignment_failed"
    MODEL_FAULT = "model_fault"
    POOR_VIEW = "poor_view"


@dataclass(frozen=True, eq=False, kw_only=True)
class Face:
    """One face that was found.

    Attributes:
        box: (x, y, width, height) in the input's pixels, clipped to it.
        track: From 1; steady within a stream, and the face's number in a still.
        score: How sure the detector is that this is a face, from 0 to 1.
        quality: How good the view is for matching, from 0 to 1.
        crop: 256 x 256 x 3 uint8 RGB. Only for a protected face in `crops` output.
        member_crops: One crop for each SAN member, when `all_members` was asked for.
    """

    box: tuple[int, int, int, int]
    status: Status
    track: int
    reason: Reason | None = None
    score: float = 0.0
    quality: float = 0.0
    crop: np.ndarray | None = field(default=None, repr=False)
    member_crops: tuple[np.ndarray, ...] = field(default=(), repr=False)


@dataclass(frozen=True, eq=False)
class Visit:
    """One track's time in view.

    Attributes:
        first_seen_s: The `timestamp_s` of its first frame, as `last_seen_s` is of its latest.
        frames: How many frames showed the face.
        quality: Of its best view.
        final: The track has ended. Otherwise a later visit replaces this one.
        crop: Drawn from its best views, as `Face.crop` is. `None` if it was never protected.
        gallery_id: As in `Result`, for the crop.
    """

    track: int
    first_seen_s: float
    last_seen_s: float
    frames: int
    quality: float
    final: bool
    crop: np.ndarray | None = field(repr=False)
    gallery_id: str = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """The answer for one picture.

    Attributes:
        frame: H x W x 3 uint8 RGB with every head replaced or masked. Only in `frame` output.
        timings_ms: Wall time of each stage, in order, for the batch that held this picture.
        visits: Those that fell due at this frame, if the options ask for visits.
        gallery_id: Equal exactly for results whose faces can be matched with each other.
    """

    faces: tuple[Face, ...]
    frame: np.ndarray | None = field(default=None, repr=False)
    timings_ms: dict[str, float] = field(default_factory=dict)
    visits: tuple[Visit, ...] = ()
    gallery_id: str = ""


def unwrap(answer: Result | InputError) -> Result:
    """An engine's answer, for a caller to whom a fault is an exception."""
    if isinstance(answer, InputError):
        raise answer
    return answer
