"""Gives a new head the real one's skin tone and light, of which ten numbers cross.

In order: the skin's red, green and blue; how its log lightness changes across and down; the
darkest and lightest levels; colour, from 0 for a grey, sepia or night picture to 1; the ratio of
fine to coarse detail; and the standard deviation of the grain.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.composing.maps import grey, ramp, sample

NUMBERS = 10
_MOST_SLOPE = 2.0
_LEAST_GRAIN, _MOST_GRAIN = 1.2 / 255, 8 / 255  # Less than the first may be the skin's own.


def measure(view: Tensor, skin_xy: Tensor, to_slope: Tensor) -> Tensor:
    """`to_slope` fits a plane to values at the N x K x 2 places on the skin."""
    small = F.avg_pool2d(view, 4) / 2 + 0.5
    samples = sample(small, skin_xy.transpose(1, 2)[..., None])[..., 0]
    skin = samples.mean(2, True)
    for _ in range(2):  # Towards the median, since some places are under hair, glasses or a hand.
        weights = 1 / ((samples - skin).abs().sum(1, True) + 0.03)
        skin = (samples * weights).sum(2, True) / weights.sum(2, True)
    shades = ((grey(samples) + 0.03) / (grey(skin) + 0.03)).log().clamp(-0.7, 0.7)
    # A picture of one tint has its colours on a line, whatever that tint is.
    spread = small.flatten(2) - small.flatten(2).mean(2, True)
    along = grey(spread)
    tint = (spread * along).mean(2, True) / (along.square().mean(2, True) + 1e-6)
    off_line = (spread - tint * along).square().mean((1, 2)).sqrt()[:, None]
    lightness, side = grey(small), view.shape[-1]
    features = grey(view[..., side // 3 : side * 17 // 24, side * 5 // 16 : side * 11 // 16])
    fine, coarse = (_bends(features, step).abs().mean((2, 3)) for step in (3, 9))
    # A geometric mean is hardly moved by edges. The factor is that of Gaussian noise.
    noise = _bends(_bends(features, 1).transpose(2, 3), 1)
    grain = ((noise.abs() + 0.004).log().mean((2, 3)).exp() - 0.004) / (2 * 6 * 0.53)
    parts = (
        skin[..., 0],
        (shades[:, 0] @ to_slope).clamp(-_MOST_SLOPE, _MOST_SLOPE),
        torch.minimum(features.amin((2, 3)) / 2 + 0.5, lightness.amin((2, 3))),
        lightness.amax((2, 3)),
        ((off_line - 0.002) / (0.02 * grey(skin)[..., 0] + 0.003)).clamp(0, 1),
        fine / (coarse + 1e-3),
        grain.clamp(0.0, _MOST_GRAIN),
    )
    return torch.cat(parts, 1)


def _bends(picture: Tensor, step: int) -> Tensor:
    """Second differences down the columns."""
    return (
        picture[..., 2 * step :, :] + picture[..., : -2 * step, :] - 2 * picture[..., step:-step, :]
    )


def relight(pixels: Tensor, own: Tensor, wanted: Tensor) -> Tensor:
    """N x 3 x h x w from -1 to 1, in their `own` light, to colours from 0 to 1 in the `wanted`."""
    own, wanted = own[..., None, None], wanted[..., None, None]
    own_skin, skin = own[:, :3] + 0.01, wanted[:, :3]
    own_haze = (own[:, 5:6] / grey(own_skin)).clamp(max=0.25)
    haze = (wanted[:, 5:6] / (grey(skin) + 0.01)).clamp(max=0.5)
    relative = (pixels + 1) * (0.5 / own_skin)
    # A gain alone would make dark skin's highlights glare. This curve keeps black and skin.
    slope = (grey(own_skin) / (grey(skin) + 0.01)).clamp(0.4, 1.0) ** 0.7
    relative = relative / (slope + (1 - slope) * grey(relative)) - 1  # 0 on the skin.
    # Paler skin is reached by taking colour out. Gains alone would turn grey hair blue.
    kept = (_saturation(skin) / (_saturation(own_skin) + 1e-3)).clamp(0.4, 1.0) * wanted[:, 7:8]
    room = (torch.maximum(wanted[:, 6:7], 1.6 * skin).clamp(max=1) - skin).clamp(min=0.01)
    gain = skin * (1 - haze) / (1 - own_haze) / room
    above = relative * (kept * gain) + grey(relative) * ((1 - kept) * gain)
    # Teeth and the whites of the eyes follow the exposure, and do not darken with the skin.
    whiteness = ramp(relative[:, 2:] - relative[:, :1], 0.3, 0.7)
    whites = F.relu(torch.minimum(0.5 * wanted[:, 6:7], 1.5 * grey(skin)) - grey(skin))
    return torch.minimum(above, above.tanh()) * room + skin + whiteness * whites


def shading(places: Tensor, own: Tensor, wanted: Tensor) -> Tensor:
    """The gain at N x 2 x h x w places on the face. A fringe or a beard makes half a slope down."""
    across, down = (wanted - own)[:, 3:5, None, None].split(1, 1)
    x, y = places.split(1, 1)
    return (across * x.clamp(-0.27, 0.27) + down / 2 * (y - 0.02).clamp(-0.25, 0.25)).exp()


def missing_grain(own: Tensor, wanted: Tensor) -> Tensor:
    return F.relu(wanted[:, 9:].square() - own[:, 9:].square() - _LEAST_GRAIN**2).sqrt()


def _saturation(rgb: Tensor) -> Tensor:
    return (rgb.amax(1, True) - rgb.amin(1, True)) / (grey(rgb) + 0.01)
