"""Penalties on DisenNet's fields, each for one way in which a face comes to look wrong."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.disennet import LEFT, TOP, WINDOW, inner
from sfumato.training.losses import roughness

# Half the width and half the height of each part.
_EYE_PX = 14, 8
_LIPS_PX = 26, 9
_BRIDGE_PX = 15, 13
_FEATURES_PX = 50, 60  # From the brows to the lower lip.


def _patch(centres_xy: Tensor, half_px: tuple[int, int], cells: int) -> Tensor:
    """N x cells x cells over the window: 1 near each centre, and softly 0 beyond `half_px`."""
    axis = (torch.arange(cells).to(centres_xy) + 0.5) * WINDOW / cells - 0.5
    x, y = centres_xy[..., None, None].unbind(1)
    return torch.exp(-(((axis - x) / half_px[0]) ** 4) - ((axis[:, None] - y) / half_px[1]) ** 4)


def straying(shaped: Tensor, plain: Tensor, landmarks_xy: np.ndarray) -> dict[str, Tensor]:
    """What shaping may not change in a look: its hair, outline and background, and its colours."""
    middles = torch.tensor(landmarks_xy.mean(1) - (LEFT, TOP)).to(plain)
    features = _patch(middles, _FEATURES_PX, WINDOW)[:, None]
    below, beside = plain.shape[2] - TOP - WINDOW, plain.shape[3] - LEFT - WINDOW
    change = shaped - plain
    around = change * (1 - F.pad(features, (LEFT, beside, TOP, below)))
    return {
        "around": F.avg_pool2d(around, 8).square().mean(),
        "complexion": F.avg_pool2d(inner(change), WINDOW // 4).square().mean(),
    }


def blemishes(flow: Tensor, shade: Tensor, landmarks_xy: np.ndarray) -> dict[str, Tensor]:
    """Streaks, colour, ripples, blur, painted eyes, grey lips, a second outline, ghost glasses."""
    points, cells = torch.tensor(landmarks_xy - (LEFT, TOP)).to(shade), shade.shape[-1]
    eyes = _patch(points[:, 0], _EYE_PX, cells) + _patch(points[:, 1], _EYE_PX, cells)
    lips = _patch(points[:, 3:].mean(1), _LIPS_PX, cells)
    bridge = _patch(points[:, :2].mean(1), _BRIDGE_PX, cells)[:, 1:-1]
    rim = 1 - _patch(points.mean(1), _FEATURES_PX, cells)
    paint, contrast = shade[:, :4], shade[:, 4:]
    chroma, fading = paint[:, 1:].square().mean(1), F.relu(-contrast[:, 0]).square()
    slope = paint.diff(dim=2)[..., 1:].square() + paint.diff(dim=3)[:, :, 1:].square()
    return {
        "rough": roughness(paint),
        "chroma": chroma.mean(),
        "stretch": roughness(flow),
        "bend": roughness(flow.diff(dim=2)) + roughness(flow.diff(dim=3)),
        "fading": fading.mean() + 10 * roughness(contrast),
        "eyes": (eyes * (paint.square().mean(1) + fading)).sum() / eyes.sum(),
        "lips": (lips * (chroma + fading)).sum() / lips.sum(),
        "rim": (rim[:, None, 1:, 1:] * slope).mean(),
        # An embedding tells who wears glasses, and a line across the nose is enough for a matcher.
        "bridge": (bridge * paint.diff(2, dim=2).square().mean(1)).sum() / bridge.sum(),
    }
