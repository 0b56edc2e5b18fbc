"""A new head that is to go into its scene."""

from typing import NamedTuple

from sfumato.pipeline.cache import ReusePolicy
from sfumato.pipeline.compose.square import Square
from sfumato.pipeline.protect.faces import NewHead
from sfumato.pipeline.track import Moment

_SMALL_CROP_PX = 160  # A face of about 110 px.
_PLACED_S = ReusePolicy[None, float]("when a head was last placed")


class Placing(NamedTuple):
    """`crop` is the real face's, by the detector. `step_s` is the time since its last new head."""

    head: NewHead
    moment: Moment
    crop: Square
    step_s: float

    @classmethod
    def of(cls, head: NewHead, moment: Moment) -> "Placing":
        last_s = head.face.cache.last(_PLACED_S)
        now_s = head.face.cache.keep(_PLACED_S, moment.clock_s)
        crop = Square.of(head.subject.to_crop, len(head.crop))
        return cls(head, moment, crop, 0.0 if last_s is None else now_s - last_s)

    @property
    def is_small(self) -> bool:
        return abs(self.crop.across) <= _SMALL_CROP_PX
