"""What is shown in the place of a real head, before a new one is drawn."""

import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.composing.maps import (
    FRONT_CELLS,
    HEAD_VIEW,
    axis,
    core,
    opacity,
    radius,
    ramp,
    resized,
    sample,
)
from sfumato.models.graph import Graph, Shapes
from sfumato.models.parser import MASK_SIZE

_SPREAD = 0.03  # A known cell's weight falls by e over this distance.
_UNDER_EARS = 0.22  # Below this the neck, the collar and long hair stay as they are.
_STRETCH = 4  # Long hair is carried on upwards, from a strip so many times shorter.


class Erase(Graph):
    """No pixel of the head has any effect, but for long hair below the ears.

    Near its edge the hole mirrors what lies outside, and further in it fades to a smooth fill.
    The `plate` takes their place where it is known, unless something else now stands before it.

    Inputs:
        outline: As the `outline` graph gives it.
        places: Where no background may be taken from, and where the plate is known.
    """

    def __init__(self, side: int) -> None:
        maps = (2, MASK_SIZE, MASK_SIZE)
        inputs: Shapes = {"scene": (3, side, side), "plate": (3, side, side)}
        inputs |= {"outline": maps, "places": maps, "front": (1, FRONT_CELLS, FRONT_CELLS)}
        x = axis(HEAD_VIEW)
        y, half = x[:, None], axis(HEAD_VIEW, cells=MASK_SIZE // 2)[:, None]
        strip = _UNDER_EARS + 0.02 + (y - _UNDER_EARS).abs() / _STRETCH
        super().__init__(
            inputs,
            ("patch", "alpha", "opacity"),
            core=core(HEAD_VIEW),
            here=torch.stack(torch.broadcast_tensors(x, y)),
            spread=(-(half - x).abs() / _SPREAD).exp(),
            drawn_up=F.relu(1 - (strip - x).abs() / (x[1] - x[0])),
            above=ramp(y, _UNDER_EARS + 0.04, _UNDER_EARS - 0.04),
            tapered=ramp(radius(x, y - 0.3, 0.62, 0.74), 1, 0.93),
        )
        self.side = side

    def forward(
        self, scene: Tensor, plate: Tensor, outline: Tensor, places: Tensor, front: Tensor
    ) -> tuple[Tensor, ...]:
        (cover, hair), (shunned, steady) = outline.split(1, 1), places.split(1, 1)
        # A cell mixes only its own pixels, so what is known holds nothing of the head.
        known = (cover + shunned + self.core < 0.05).to(scene.dtype)
        step = self.side // MASK_SIZE
        small, small_plate = (
            F.avg_pool2d(one, step) if step > 1 else one for one in (scene, plate)
        )
        agrees = ramp((small - small_plate).abs().amax(1, True), 0.3, 0.1) * steady
        values = torch.cat([small, self.here.expand_as(outline), agrees, steady, known], 1) * known
        sums = self.spread @ values @ self.spread.T
        means = resized(sums[:, :-1] / (sums[:, -1:] + 1e-20), MASK_SIZE)
        smooth, nearest, agreed, compared = means.split([3, 2, 1, 1], 1)
        way = nearest - self.here
        trusted = steady * ramp(compared - agreed, 0.4, 0.15)

        hair = hair * (1 - self.core)
        hanging = self.drawn_up @ torch.cat([small * hair, hair], 1)
        # Above the neck there is none to draw up, and the row's mean stands in.
        hanging = hanging + 2 * hanging.mean(3, True) * hair
        within = torch.maximum(ramp(hair, 0.1, 0.4), ramp(cover, 0.9, 1))
        hangs = ramp(hanging[:, 3:], 0.1, 0.3) * within * self.tapered
        mirrors = ramp(way.square().sum(1, True), 0.22**2, 0.08**2)
        weights = torch.cat([mirrors * (1 - trusted), trusted], 1) * (1 - hangs)
        smooth = smooth + hangs * (hanging[:, :3] / (hanging[:, 3:] + 1e-3) - smooth)
        fields = torch.cat([smooth, self.here + 1.5 * way, weights], 1)
        smooth, opposite, mirrors, trusted = resized(fields, self.side).split([3, 2, 1, 1], 1)
        known = F.interpolate(known, scale_factor=step) if step > 1 else known
        mirrored = sample(torch.cat([scene * known, known], 1), opposite, HEAD_VIEW)
        patch = (
            smooth
            + mirrors * (mirrored[:, :3] - mirrored[:, 3:] * smooth)
            + trusted * (plate - smooth)
        )
        alpha = resized(torch.maximum(cover * self.above, self.core), FRONT_CELLS) * (1 - front)
        return patch, alpha, opacity(patch, alpha)
