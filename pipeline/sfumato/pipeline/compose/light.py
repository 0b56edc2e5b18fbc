"""Gives a new head the real one's skin tone and light. Only the numbers in `Light` cross."""

from typing import NamedTuple

import cv2
import numpy as np

_GREY = np.array([0.299, 0.587, 0.114], np.float32)
_LEVELS = np.arange(256, dtype=np.float32)[:, None]
_BEND = np.array([1, -2, 1], np.float32)
_BAND_PX = 128  # Sharpness is compared with crops at this size.
_BLURS_PX = (0.0, 0.7, 1.2, 2.0)  # At that size. More would cost matching.
_SHARPER = 1.1  # Faces differ by this much in one focus, and needless blur is the worse error.
_MOST_SLOPE = 1.6
_MOST_GRAIN = 8.0


class Light(NamedTuple):
    """
    Attributes:
        red: With `green` and `blue`, the skin's median colour, from 0 to 255.
        across: With `down`, how the skin's log lightness changes over a crop's width.
        contrast: The spread of the skin's log lightness about that plane.
        black: With `white`, the darkest and lightest grey levels around the head.
        colour: From 0 for a grey, sepia or night picture to 1 for one in full colour.
        sharpness: The ratio of fine to coarse detail on the face.
        grain: The standard deviation of the noise on the skin, in grey levels.
    """

    red: float
    green: float
    blue: float
    across: float
    down: float
    contrast: float
    black: float
    white: float
    colour: float
    sharpness: float
    grain: float

    @property
    def skin_rgb(self) -> np.ndarray:
        return np.array(self[:3], np.float32)

    def towards(self, new: "Light") -> "Light":
        """Flicker is smoothed, and a real change of light is followed at once."""
        change = np.abs(new.skin_rgb - self.skin_rgb).max() / (self.skin_rgb.max() + 10)
        share = min(max(5 * float(change), 0.2), 1)
        return Light(*(old + share * (now - old) for old, now in zip(self, new, strict=True)))

    def is_like(self, other: "Light") -> bool:
        return all(abs(a - b) <= step for a, b, step in zip(self, other, _UNSEEN, strict=True))


# Each of these changes moves the skin by about one grey level, or less.
_UNSEEN = Light(
    1,
    1,
    1,
    across=0.03,
    down=0.06,
    contrast=0.003,
    black=2,
    white=3,
    colour=0.03,
    sharpness=0.01,
    grain=0.2,
)


def measure(crop: np.ndarray, skin: np.ndarray, around: np.ndarray) -> Light:
    """`skin` is a mask that spans the aligned `crop`, and `around` is a wider view."""
    small = _resized(crop, len(skin))
    pixels = small[skin]
    rgb = _median(pixels)
    y, x = np.nonzero(skin)
    places = np.stack([x, y], 1) / len(skin)
    places -= places.mean(0)
    lightness = np.log(pixels @ _GREY + 8)
    lightness -= lightness.mean()
    slope = np.linalg.solve(places.T @ places + 1e-3 * np.eye(2), places.T @ lightness)
    slope = slope.clip(-_MOST_SLOPE, _MOST_SLOPE)
    wide = _resized(around, 32).reshape(-1, 3).astype(np.float32)
    # A picture of one tint has its colours on a line, whatever that tint is.
    off_line = np.sqrt(max(np.linalg.eigvalsh(np.cov(wide.T))[1], 0))
    grey = _grey(crop)
    levels = np.sort(grey[::2, ::2].ravel())
    (red, green, blue), (across, down) = rgb.tolist(), slope.tolist()
    return Light(
        red,
        green,
        blue,
        across,
        down,
        contrast=float(np.abs(lightness - places @ slope).mean()),
        black=float(levels[len(levels) // 500]),
        white=float(max(np.sort(wide @ _GREY)[-10], levels[-1 - len(levels) // 500])),
        colour=float(np.clip((off_line - 0.6) / (0.03 * (rgb @ _GREY) + 1), 0, 1)),
        sharpness=_sharpness(_inner(_resized(grey, _BAND_PX))),
        grain=_grain(_inner(grey)),
    )


class Studio(NamedTuple):
    """A virtual face's own light, which holds for as long as it is kept.

    Attributes:
        features: A weight over the eyes and the mouth, whose whites must not turn to skin.
        sharpnesses: After each of `_BLURS_PX`.
    """

    light: Light
    skin: np.ndarray
    features: np.ndarray
    sharpnesses: tuple[float, ...]

    @classmethod
    def of(cls, crop: np.ndarray, skin: np.ndarray, features: np.ndarray) -> "Studio":
        inner = _inner(_resized(_grey(crop), _BAND_PX))
        sharpnesses = tuple(_sharpness(_blurred(inner, blur)) for blur in _BLURS_PX)
        return cls(measure(crop, skin, crop), skin, features, sharpnesses)


def relight(crop: np.ndarray, studio: Studio, wanted: Light, seed: int) -> np.ndarray:
    """`crop` may have been made smaller than the face that `studio` describes."""
    own, skin, side = studio.light, studio.skin, len(crop)
    # Paler skin is reached by taking colour out. The curves alone would turn grey hair green.
    kept = _saturation(wanted.skin_rgb) / (_saturation(own.skin_rgb) + 1e-3)
    shaded = _faded(crop, np.ones(3), max(kept, 0.3))
    axis = ((np.arange(side, dtype=np.float32) + 0.5) / side - 0.5).clip(-0.3, 0.3)
    # Half of a vertical slope is left out: a fringe or a beard makes one too.
    shading = np.outer(
        np.exp((wanted.down - own.down) / 2 * axis), np.exp((wanted.across - own.across) * axis)
    )
    shaded = cv2.multiply(shaded, cv2.merge([shading] * 3), dtype=cv2.CV_8U)
    tone = _median(_resized(shaded, len(skin))[skin]).clip(4, 250)
    curve, power = _curve(tone, own, wanted)
    lit = cv2.LUT(shaded, curve)
    lit = _whites(lit, shaded, tone, studio.features, wanted)
    # More contrast in each channel is also more colour, which would paint the lips and the ears.
    tint = (wanted.skin_rgb + 1) / (wanted.skin_rgb @ _GREY + 1)
    lit = _faded(lit, tint, wanted.colour / max(power, 1))
    blur_px = np.interp(-_SHARPER * wanted.sharpness, np.negative(studio.sharpnesses), _BLURS_PX)
    # A crop that was made smaller has lost some sharpness already.
    lit = _blurred(lit, np.sqrt(max((blur_px * side / _BAND_PX) ** 2 - 0.25, 0)))
    missing = wanted.grain**2 - _grain(_inner(_grey(lit))) ** 2
    if missing < 0.25:
        return lit
    noise = np.random.default_rng(seed).standard_normal((side, side), np.float32)
    return cv2.add(lit, cv2.merge([noise * missing**0.5] * 3), dtype=cv2.CV_8U)


def _curve(tone: np.ndarray, own: Light, light: Light) -> tuple[np.ndarray, float]:
    """Channel tables through the scene's black and skin and under its white, and their power."""
    wanted_rgb = light.skin_rgb
    haze, own_haze = (min(one.black / (one.skin_rgb @ _GREY + 1), 0.5) for one in (light, own))
    ratio = light.contrast / (1 - haze) / (own.contrast / (1 - own_haze) + 1e-3)
    shares = ((_LEVELS / tone - own_haze) / (1 - own_haze)).clip(min=0)
    power = float(np.clip(ratio**0.6, 0.9, 1.35))
    curve = wanted_rgb * (haze + (1 - haze) * shares**power)
    room = (np.maximum(light.white, 1.6 * wanted_rgb).clip(max=255) - wanted_rgb).clip(min=1)
    curve = np.where(
        tone < _LEVELS, wanted_rgb + room * np.tanh((curve - wanted_rgb) / room), curve
    )
    return np.round(curve).clip(0, 255).astype(np.uint8)[:, None], power


def _whites(
    lit: np.ndarray, shaded: np.ndarray, tone: np.ndarray, features: np.ndarray, wanted: Light
) -> np.ndarray:
    """Teeth and the whites of the eyes follow the exposure, and do not darken with the skin."""
    grey = wanted.skin_rgb @ _GREY
    level = min(0.5 * wanted.white, 1.6 * grey)
    if level <= grey:
        return lit
    saturation = cv2.cvtColor(shaded, cv2.COLOR_RGB2HSV)[..., 1].astype(np.float32) / 255
    weight = _resized(features, len(lit)) * (
        2.2 - 2 * saturation * tone.max() / (np.ptp(tone) + 1)
    ).clip(0, 1)
    exposed = cv2.convertScaleAbs(lit, alpha=float(level / (grey + 1)))
    return cv2.blendLinear(exposed, lit, weight, 1 - weight)


def _median(values: np.ndarray) -> np.ndarray:
    return np.partition(values, len(values) // 2, axis=0)[len(values) // 2].astype(np.float32)


def _grey(picture: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype(np.float32)


def _saturation(rgb: np.ndarray) -> float:
    return float(np.ptp(rgb) / (rgb @ _GREY + 1))


def _faded(picture: np.ndarray, tint: np.ndarray, kept: float) -> np.ndarray:
    """With a share of its colours `kept`, and the rest replaced by `tint`."""
    if kept >= 1:
        return picture
    return cv2.transform(picture, kept * np.eye(3) + (1 - kept) * np.outer(tint, _GREY))


def _resized(picture: np.ndarray, side: int) -> np.ndarray:
    shrinks = side < len(picture)
    return cv2.resize(
        picture, (side, side), None, 0, 0, cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    )


def _blurred(picture: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(picture, (0, 0), float(sigma)) if sigma > 0.3 else picture


def _inner(grey: np.ndarray) -> np.ndarray:
    """From the brows to the lips."""
    side = len(grey)
    return grey[side * 3 // 8 : side * 25 // 32, side * 10 // 32 : side * 22 // 32]


def _sharpness(inner: np.ndarray) -> float:
    fine, middle, coarse = (_blurred(inner, sigma) for sigma in (0.6, 1.2, 3.0))
    return float(np.abs(fine - middle).mean() / (np.abs(middle - coarse).mean() + 1e-3))


def _grain(inner: np.ndarray) -> float:
    """The median response to a filter that passes noise and not edges or shading."""
    response = cv2.sepFilter2D(inner, -1, _BEND, _BEND)
    return min(float(_median(np.abs(response).ravel())) / (6 * 0.6745), _MOST_GRAIN)
