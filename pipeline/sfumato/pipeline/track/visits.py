"""The account of one person's time in view."""

import math
from dataclasses import dataclass, replace

import numpy as np

from sfumato.pipeline.options import Options

REPORT_EVERY_S = 60.0
_SHARPNESS = 6.0  # A view that is 0.1 better in quality counts 1.8 times as much.


@dataclass(frozen=True, eq=False, repr=False)
class OpenVisit:
    """
    Attributes:
        first_seen_s: On the caller's clock, as is `last_seen_s`.
        reported_s: When it began or was last reported, on the stream's own clock.
        options: Those under which its portrait is made.
        sure: It has been a clear face at least once. Others are not reported.
        quality: Of its best protected view, or of its best view while none is protected.
        likeness: The sum of its protected views' embeddings, weighted towards the best.
        second: The same of their second embeddings, where those were read.
        portrait: What the visits stage has kept of the best protected view.
        sent_quality: Of the last portrait that was reported.
    """

    first_seen_s: float
    last_seen_s: float
    reported_s: float
    options: Options
    frames: int = 0
    sure: bool = False
    quality: float = 0.0
    likeness: np.ndarray | float = 0.0
    second: np.ndarray | float = 0.0
    portrait: object = None
    sent_quality: float = -math.inf

    def seen(self, time_s: float, quality: float, sure: bool) -> "OpenVisit":
        best = self.quality if self.portrait else max(self.quality, quality)
        return replace(
            self, last_seen_s=time_s, frames=self.frames + 1, sure=self.sure or sure, quality=best
        )

    def anew(self, options: Options) -> "OpenVisit":
        """Without the portrait, which these options may not allow."""
        return replace(self, options=options, portrait=None, quality=0.0, sent_quality=-math.inf)

    def viewed(self, embedding: np.ndarray, second: np.ndarray, quality: float) -> "OpenVisit":
        weight = np.exp(_SHARPNESS * quality)
        seconds = self.second + weight * second if second.size else self.second
        return replace(self, likeness=self.likeness + weight * embedding, second=seconds)
