"""Noticing a camera that sends frames, but no picture of its scene."""

import math
from typing import Literal

import numpy as np

PictureFault = Literal["black", "frozen"]
BLACK_AFTER_S, FROZEN_AFTER_S = 5.0, 10.0
_SAMPLES = 10_000
_BLACK_LEVEL, _WHITE_LEVEL, _MOVEMENT_LEVELS = 20, 235, 10
# A clock or a caption that the camera draws on the picture takes less than this.
_CAPTION_SHARE = 0.02
# Between keyframes an encoder touches up even a frozen picture, but in fewer pixels than this.
_TOUCHED_UP_SHARE = 0.25
# It also takes a few keyframes to settle on a quality.
_SETTLING_CHANGES = 6


class PictureWatch:
    """A sensor's noise never repeats, so a still scene changes and a frozen picture does not.

    An encoder may hide that noise between keyframes, so only a keyframe that repeats is proof.
    """

    def __init__(self) -> None:
        self.fault: PictureFault | None = None
        self._changed_to, self._changes = np.empty(0), 0
        self._changed_s = self._lit_s = math.nan
        self._repeated = False
        self._tolerated_share = _CAPTION_SHARE

    @property
    def lively(self) -> bool:
        """Whether it has surely been lit and changing."""
        return self._changes > _SETTLING_CHANGES

    def see(self, image_rgb: np.ndarray, time_s: float, refreshed: bool) -> None:
        """`refreshed` says that there has been a keyframe since the last call."""
        step = max(1, math.isqrt(image_rgb[..., 0].size // _SAMPLES))
        grey = image_rgb[::step, ::step].mean(2, np.float32)
        if not refreshed:
            self._tolerated_share = _TOUCHED_UP_SHARE
        first = grey.shape != self._changed_to.shape
        lit = bool(np.mean(grey > _BLACK_LEVEL) > _CAPTION_SHARE)
        if lit or first:
            self._lit_s = time_s
        if first or self._differs(grey):
            self._changed_to, self._changed_s, self._repeated = grey, time_s, False
            self._changes += lit
        elif refreshed:
            self._repeated = True
        if time_s - self._lit_s >= BLACK_AFTER_S:
            self.fault = "black"
        elif self._repeated and time_s - self._changed_s >= FROZEN_AFTER_S:
            self.fault = "frozen"
        else:
            self.fault = None

    def _differs(self, grey: np.ndarray) -> bool:
        change = np.abs(grey - self._changed_to)
        can_show_noise = np.count_nonzero((grey > _BLACK_LEVEL) & (grey < _WHITE_LEVEL))
        return bool(
            np.mean(change > _MOVEMENT_LEVELS) > _CAPTION_SHARE
            or np.count_nonzero(change) > self._tolerated_share * can_show_noise
        )
