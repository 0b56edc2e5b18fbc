"""What the find stage is asked, and what it answers."""

from dataclasses import dataclass, field

import numpy as np

from sfumato.pipeline.find.detections import Detection
from sfumato.pipeline.find.sweeps import Sweep
from sfumato.pipeline.picture import Picture
from sfumato.pipeline.results import Reason
from sfumato.runtime.backend import Buffer


@dataclass(frozen=True, eq=False, repr=False)
class Search:
    """
    Attributes:
        given: The faces that the caller has pointed out.
        whole: Whether to look for faces beyond those.
        sweep: What was found, if it has been searched ahead of time.
    """

    picture: Picture
    given: tuple[Detection, ...] = ()
    whole: bool = True
    sweep: Sweep | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Reading:
    """A face's unit embedding. Its gender labels and second embedding are empty unless needed.

    `view` is the encoders' input, from which the second embedding can still be read.
    `quality` is that view's.
    """

    embedding: np.ndarray
    labels: np.ndarray
    second: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    view: Buffer = None
    quality: float = 1.0


@dataclass(frozen=True, eq=False, repr=False)
class Found:
    """A face, with what was read from it or the reason why it must be masked."""

    detection: Detection
    reading: Reading | Reason
    given: bool
