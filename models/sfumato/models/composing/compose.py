"""Warp, light and alpha of a new head. It is given no real pixel."""

import torch
from torch import Tensor

from sfumato.models.composing import light, reading
from sfumato.models.composing.expression import Expression
from sfumato.models.composing.maps import (
    FRONT_CELLS,
    MATTE_CELLS,
    MATTE_VIEW,
    axis,
    grey,
    opacity,
    radius,
    ramp,
    resized,
    sample,
)
from sfumato.models.composing.warp import flow
from sfumato.models.graph import Graph, Shapes

PATCH_VIEW, PATCH_MIDDLE = 1.3, -0.09  # The patch has room above the crop, for hair.
_DIRECTIONS = 24
_GRAIN_PX = 32
_INSET = 0.005  # A crop's outline is taken from so far inside its face, clear of its background.
_MOST_MOVE = 0.03  # Of a corner of the mouth, or a brow.


class Compose(Graph):
    """The `own_` inputs are the crop's reading, and the others the real face's.

    Inputs:
        texture: The crop.
        hair: The real hair's colour, and how far it hangs below the jaw, from 0 to 1.
        front: The weight of what stays in front, over the patch.
        cover: The opacity of the head, of the face alone, and of the crop's whole square.
        phase: The cosine and sine of an angle that moves the grain.
    """

    def __init__(self, side: int, texture_side: int) -> None:
        read: Shapes = {
            "points": (reading.POINTS, 2),
            "expression": (reading.EXPRESSIONS,),
            "light": (light.NUMBERS,),
        }
        inputs: Shapes = {
            "texture": (3, texture_side, texture_side),
            "matte": (2, MATTE_CELLS, MATTE_CELLS),
            "own_marks": (len(reading.MARKS), 2),
            "own_hair": (3,),
            **{f"own_{name}": shape for name, shape in read.items()},
            **read,
            "hair": (4,),
            "front": (1, FRONT_CELLS, FRONT_CELLS),
            "cover": (3,),
            "phase": (2,),
        }
        angles = torch.arange(_DIRECTIONS) * (2 * torch.pi / _DIRECTIONS)
        moves = torch.zeros(reading.EXPRESSIONS, reading.POINTS, 2)
        moves[1, reading.CORNERS, 1] = -1
        moves[2, reading.CORNERS, 0] = torch.tensor([-0.5, 0.5])
        moves[4, reading.BROWS, 1] = -1
        inset = torch.ones(reading.POINTS, 1)
        inset[reading.OUTLINE] = 1 - _INSET
        noise = torch.rand(2, _GRAIN_PX**2, generator=torch.Generator().manual_seed(0))
        super().__init__(
            inputs,
            ("patch", "alpha", "opacity"),
            x=axis(PATCH_VIEW),
            y=axis(PATCH_VIEW, PATCH_MIDDLE),
            fine_x=axis(PATCH_VIEW, 0, side),
            fine_y=axis(PATCH_VIEW, PATCH_MIDDLE, side),
            normals=torch.stack([angles.cos(), angles.sin()]),
            moves=moves.flatten(1),
            inset=inset,
            noise=(noise - 0.5) * 12**0.5,
            act=Expression(),
        )
        self.side = side

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.inputs, inputs, strict=True))
        own_light, wanted_light = given["own_light"], given["light"]
        change = given["expression"] - given["own_expression"]
        moved = change.clamp(-_MOST_MOVE, _MOST_MOVE) @ self.moves
        targets = given["points"] + moved.unflatten(1, (-1, 2))
        steps = flow(targets, given["own_points"] * self.inset, self.x, self.y)
        places = _moved(steps, self.x, self.y)
        person, hair = sample(given["matte"], places, MATTE_VIEW).split(1, 1)
        alpha = self._alpha(given["points"], places, person, given["cover"])
        alpha = resized(alpha, FRONT_CELLS) * (1 - given["front"])

        fine = _moved(resized(steps, self.side), self.fine_x, self.fine_y)
        pixels = self.act(given["texture"], fine, given["own_marks"], own_light[:, :3], change)
        fields = torch.cat([light.shading(places, own_light, wanted_light), hair], 1)
        shade, hair = resized(fields, self.side).split(1, 1)
        lit = light.relight(pixels, own_light, wanted_light)
        own_hair = 2 * given["own_hair"][..., None, None] - 1
        lit = _dyed(lit, hair, light.relight(own_hair, own_light, wanted_light), given["hair"])
        grain = light.missing_grain(own_light, wanted_light) * given["phase"] @ self.noise
        tiles = self.side // _GRAIN_PX
        floor = (2 * grain - 1).reshape(-1, 1, _GRAIN_PX, _GRAIN_PX).repeat(1, 1, tiles, tiles)
        patch = lit * (2 * shade) + floor
        return patch, alpha, opacity(patch, alpha)

    def _alpha(self, points: Tensor, places: Tensor, person: Tensor, cover: Tensor) -> Tensor:
        """The face is the real one's hull, so the real neck goes on from the new jaw."""
        reach = (points[:, : reading.OUTLINE.stop] @ self.normals).amax(1)[..., None, None]
        across, down = self.normals[..., None, None]
        outside = (across * self.x - reach + down * self.y[:, None]).amax(1, True)
        x, y = places.split(1, 1)
        # Hair stays clear of the patch's edge, and narrows to nothing along the jaw.
        dome = ramp(radius(self.x, self.y[:, None] + 0.05, 0.65, 0.69), 1, 0.95)
        narrowed = ramp(outside + 1.2 * (y - 0.27), 0.02, -0.04)
        head = torch.maximum(ramp(outside, 0.008, -0.024), person * dome * narrowed)
        face = ramp(outside + 0.03 * ramp(y, -0.12, -0.25), 0.005, -0.05)
        square = ramp(torch.maximum(x.abs(), y.abs()), 0.5, 0.45)
        return (torch.cat([head, face, square], 1) * cover[..., None, None]).sum(1, True)


def _dyed(lit: Tensor, hair: Tensor, own_colour: Tensor, real: Tensor) -> Tensor:
    """Real hair that stays below the jaw gives the new hair its colour."""
    colour, long = real[..., None, None].split([3, 1], 1)
    dyed = (grey(lit) + 0.15) * (colour / (grey(own_colour).clamp(min=0) + 0.15))
    return lit + hair * long * (dyed - lit)


def _moved(steps: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return torch.cat([steps[:, :1] + x, steps[:, 1:] + y[:, None]], 1)
