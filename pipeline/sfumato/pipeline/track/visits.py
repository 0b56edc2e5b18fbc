"""The account of one person's time in view."""

import math
from dataclasses import dataclass, replace

from sfumato.pipeline.options import Options

REPORT_EVERY_S = 60.0


@dataclass(frozen=True, eq=False, repr=False)
class OpenVisit:
    """
    Attributes:
        first_seen_s: On the caller's clock, as is `last_seen_s`.
        reported_s: When it began or was last reported, on the stream's own clock.
        options: Those under which its portrait is made.
        sure: Its track is surely a person. Others are not reported.
        quality: Of its best protected view, or of its best view while none is protected.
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
    portrait: object = None
    sent_quality: float = -math.inf

    def seen(self, time_s: float, quality: float, sure: bool) -> "OpenVisit":
        best = self.quality if self.portrait else max(self.quality, quality)
        return replace(self, last_seen_s=time_s, frames=self.frames + 1, sure=sure, quality=best)

    def anew(self, options: Options) -> "OpenVisit":
        """Without the portrait, which these options may not allow."""
        return replace(self, options=options, portrait=None, quality=0.0, sent_quality=-math.inf)
