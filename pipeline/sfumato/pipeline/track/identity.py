"""Who a track is, from all of its views so far."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from sfumato.pipeline.find.found import Reading
from sfumato.runtime.backend import Buffer

_SHARPNESS = 6.0  # A view that is 0.1 better in quality counts 1.8 times as much.
_LABEL_STEP = 0.1


def _nothing() -> np.ndarray:
    return np.zeros(0, np.float32)


@dataclass(frozen=True, eq=False, repr=False)
class Identity:
    """An array is empty until a view has given it.

    Attributes:
        embeddings: Their sum, in which the best view counts as 1. So it is with `seconds`.
        labels: A slow mean, so that a SAN's changes do not flicker.
        quality: Of the best view.
        view: The encoders' input from the best view, while the face is in sight.
    """

    embeddings: np.ndarray = field(default_factory=_nothing)
    seconds: np.ndarray = field(default_factory=_nothing)
    labels: np.ndarray = field(default_factory=_nothing)
    quality: float = 0.0
    view: Buffer = None

    @cached_property
    def reading(self) -> Reading:
        return Reading(
            _unit(self.embeddings), self.labels, _unit(self.seconds), self.view, self.quality
        )

    def with_view(self, new: Reading) -> "Identity":
        is_best, labels = self.view is None or new.quality > self.quality, self.labels
        quality, view = (new.quality, new.view) if is_best else (self.quality, self.view)
        old, own = (math.exp(_SHARPNESS * (one - quality)) for one in (self.quality, new.quality))
        if new.labels.size:
            labels = labels + _LABEL_STEP * (new.labels - labels) if labels.size else new.labels
        embeddings = _sum(old * self.embeddings, own * new.embedding)
        return Identity(
            embeddings, _sum(old * self.seconds, own * new.second), labels, quality, view
        )

    def without_pixels(self) -> "Identity":
        return replace(self, view=None)


def _sum(total: np.ndarray, new: np.ndarray) -> np.ndarray:
    return total + new if total.size and new.size else total if total.size else new


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / math.sqrt(vector.dot(vector)) if vector.size else vector
