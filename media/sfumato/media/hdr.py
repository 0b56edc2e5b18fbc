"""PQ and HLG pictures to ordinary 8-bit ones, which the networks know, and back.

Up to a knee, HDR light is coded as sRGB codes it, with HDR's reference white as white. Brighter
light is squeezed into the codes above the knee instead of being clipped, so that it can be put
back. Each channel is mapped alone, and the primaries are left as they are.
"""

from functools import lru_cache

import numpy as np

PQ, HLG = 16, 18  # FFmpeg's transfer tags
WHITE_NITS = 203.0  # the reference white of ITU-R BT.2408
_KNEE = 0.8


def peak_nits(signal: np.ndarray, transfer: int) -> float:
    """The light of the brightest of these uint16 values, and at least reference white."""
    return max(WHITE_NITS, float(_nits(transfer)[signal.max()]))


def to_standard(signal: np.ndarray, transfer: int, peak: float) -> np.ndarray:
    """uint16 to uint8. `peak` nits become 255."""
    return _tables(transfer, peak)[0][signal]


def from_standard(image: np.ndarray, transfer: int, peak: float) -> np.ndarray:
    """Undoes `to_standard`. Nothing comes out brighter than `peak`, so nothing new can glow."""
    return _tables(transfer, peak)[1][image]


@lru_cache(maxsize=2)
def _nits(transfer: int) -> np.ndarray:
    """The light of each 16-bit value, by ITU-R BT.2100. HLG is shown on a 1,000-nit screen."""
    signal = np.linspace(0, 1, 65536)
    if transfer == PQ:
        power = signal ** (32 / 2523)
        ratio = np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)
        return 10_000 * ratio ** (8192 / 1305)
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return 1000 * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2


@lru_cache(maxsize=8)
def _tables(transfer: int, peak: float) -> tuple[np.ndarray, np.ndarray]:
    light = np.minimum(_nits(transfer), peak) / WHITE_NITS
    code = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    # The slope is still 1 at the knee, and falls just enough for the peak to land on 1.
    over, room = np.maximum(code - _KNEE, 0), 1 - _KNEE
    code = 255 * (np.minimum(code, _KNEE) + over / (1 + over * (1 / room - 1 / over[-1])))
    top = int(np.argmax(light)) + 1
    back = np.interp(np.arange(256), code[:top], np.arange(top))
    return code.round().astype(np.uint8), back.round().astype(np.uint16)
