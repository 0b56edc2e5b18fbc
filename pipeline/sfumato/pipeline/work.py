"""What the stages of the pipeline hand to each other."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.geometry import chain, crop_transform, move_points, quarter_turn, reframe
from sfumato.pipeline.job import Job
from sfumato.pipeline.results import Reason
from sfumato.runtime.alignment import CROP_SIZE
from sfumato.runtime.backend import Buffer


def aligned_transform(job: Job) -> np.ndarray:
    """Picture to crop, for a square picture that the caller has aligned."""
    side = len(job.image)
    return quarter_turn((side, side), job.options.rotation, CROP_SIZE / side)[0]


@dataclass(eq=False, repr=False)
class FirstLayout:
    """Shared by a track's appearances. With later layouts, hair and glasses would come and go."""

    layout: Buffer | None = None
    labels: np.ndarray | None = None  # Of the first drawn face, so that its SAN does not flicker.


@dataclass(eq=False, repr=False)
class Appearance:
    """A look, drawn in one pose. A track keeps it until the pose has moved.

    `inputs` holds the virtual face and its attributes, as DisenNet takes them.
    """

    seed: bytes
    nose_xy: np.ndarray
    first: FirstLayout = field(default_factory=FirstLayout)
    inputs: dict[str, Buffer] | None = None
    alpha: Buffer | None = None
    cover: Buffer | None = None
    reason: Reason | None = None


@dataclass(eq=False, repr=False)
class FaceWork:
    """A face is protected only once `protected` is set; without it, it is masked."""

    job: Job
    frame: Buffer
    detection: Detection
    reason: Reason | None = None
    track: int = 0
    seed: bytes = b""
    embedding: np.ndarray | None = None
    labels: np.ndarray | None = None
    identity: np.ndarray | None = None  # What the hider draws: the embedding, or its neutral form.
    appearance: Appearance | None = None
    drawn: Buffer | None = None  # In the both mode: the hider's face, which still needs its SAN.
    protected: Buffer | None = None
    member_crops: list[Buffer] = field(default_factory=list)
    backdrop: Buffer | None = None

    @cached_property
    def transform(self) -> np.ndarray:
        """Frame to crop. Read it only after tracking has smoothed the landmarks."""
        if self.job.aligned:
            return aligned_transform(self.job)
        return crop_transform(self.detection.landmarks_xy)

    @property
    def nose_xy(self) -> np.ndarray:
        """Where the nose tip lies in the crop: a cheap measure of yaw and pitch."""
        return move_points(self.detection.landmarks_xy[2:3], self.transform)[0]

    def view(self, size: int, view: float = 1.0) -> np.ndarray:
        return chain(self.transform, reframe(size, view))


@dataclass(eq=False, repr=False)
class PictureWork:
    job: Job
    frame: Buffer
    faces: list[FaceWork] = field(default_factory=list)

    @property
    def size(self) -> tuple[int, int]:
        return self.job.image.shape[1], self.job.image.shape[0]
