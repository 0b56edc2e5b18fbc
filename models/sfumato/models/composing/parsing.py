"""What the parser sees of a new head and of a real one: the masks of the paper's Algorithm 1."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.composing.maps import (
    HEAD_VIEW,
    MATTE_CELLS,
    MATTE_VIEW,
    axis,
    core,
    grey,
    mean_under,
    radius,
    ramp,
    sample,
)
from sfumato.models.graph import Graph
from sfumato.models.parser import MASK_SIZE, PARSER_SIZE, Parser

_PICTURE = (3, PARSER_SIZE, PARSER_SIZE)
_LARGEST_HEAD = 1.35  # Times a usual one.


class _Head(NamedTuple):
    """Maps of a view.

    Attributes:
        x: With `y`, the places from the head's own middle. That lies `aside` of the view's.
        size: Their distance from it, where 1 is on a usual head's outline.
        hair: How far each cell that is not `face` has the `hair_colour`, and not the skin's.
    """

    colours: Tensor
    person: Tensor
    face: Tensor
    aside: Tensor
    x: Tensor
    y: Tensor
    size: Tensor
    hair: Tensor
    hair_colour: Tensor


def _head(picture: Tensor, logits: Tensor, cells: Tensor, features: Tensor) -> _Head:
    colours, chances = F.avg_pool2d(picture, 2) / 2 + 0.5, logits.softmax(1)
    person, skin = 1 - chances[:, :1], chances[:, 1:2]
    face, y = torch.maximum(skin, features), cells[:, None] + 0.1
    # The crop is centred on the eyes, so a turned head lies to one side, as its cheek does.
    aside = 1.5 * mean_under(cells, face * (y < 0.4))
    size = radius(cells - aside, y, 0.42, 0.52)
    crown = ramp(size, 0.55, 0.7) * ramp(y, 0, -0.1) * (1 - face)
    skin_colour = mean_under(colours, skin * features)
    away = mean_under(colours - skin_colour, person.square() * crown * ramp(size, 1, 0.9))
    along = ((colours - skin_colour) * away).sum(1, True) / (away.square().sum(1, True) + 0.01)
    hair = torch.maximum(ramp(along, 0.2, 0.8) * (1 - face), crown * ramp(size, 0.65, 0.8))
    return _Head(colours, person, face, aside, cells - aside, y, size, hair, skin_colour + away)


def _feathered(mask: Tensor) -> Tensor:
    return F.avg_pool2d(F.pad(mask, (1, 1, 1, 1), "replicate"), 3, 1)


class Matte(Graph):
    """Of a crop: its person's alpha and its hair's, over `MATTE_VIEW`; and the hair's colour."""

    def __init__(self, parser: Parser) -> None:
        wide = axis(MATTE_VIEW, cells=MATTE_CELLS)
        blur = (-((wide[:, None] - wide) / 0.2).square() / 2).exp()
        super().__init__(
            {"crop": _PICTURE},
            ("matte", "own_hair"),
            parser=parser,
            cells=axis(),
            core=core(1),
            wide=wide,
            blur=blur / blur.sum(0),
        )

    def forward(self, crop: Tensor) -> tuple[Tensor, ...]:
        head = _head(crop, self.parser(crop)[0], self.cells, self.core)
        # Leaning inwards keeps the generated background from showing as a halo.
        maps = torch.cat([ramp(_feathered(head.person), 0.57, 0.9), _feathered(head.hair)], 1)
        rim = [(MATTE_CELLS - MASK_SIZE) // 2] * 4
        person, hair = F.pad(maps, rim, "replicate").split(1, 1)
        x, y = self.wide, self.wide[:, None]
        # Hair that the crop cuts goes on as a dome: the wider the cut, the higher.
        dome = ramp(person @ self.blur + 6 * (y + 0.44), -0.05, 0.05)
        size = torch.maximum(radius(x - head.aside, y + 0.05, 0.5, 0.57), radius(x, y, 0.53, 0.75))
        return torch.cat([person * dome * ramp(size, 1, 0.95), hair], 1), head.hair_colour.flatten(
            1
        )


class Outline(Graph):
    """Of the wide view of a real head.

    Outputs:
        outline: Where the head is; and where its hair is, if that is long.
        hair: Its colour beside the jaw, and how surely it hangs there.
        wide_front: The chance that a thing is in front.
    """

    def __init__(self, parser: Parser) -> None:
        outputs = "outline", "hair", "wide_front"
        maps = {"cells": axis(HEAD_VIEW), "core": core(HEAD_VIEW)}
        super().__init__({"head": _PICTURE}, outputs, parser=parser, **maps)

    def forward(self, view: Tensor) -> tuple[Tensor, ...]:
        logits, _, front = self.parser.watch(view)
        colours, person, face, aside, x, y, size, hair, colour = _head(
            view, logits, self.cells, self.core
        )
        # Hair varies in lightness more than in hue. A dark shirt differs from it in hue alone.
        lighter = grey(colours - colour)
        hue = (colours - colour * (1 + lighter / (grey(colour) + 0.02))).abs().mean(1, True)
        unlike = _feathered((lighter.abs() + 4 * hue) / (grey(colour) + 0.12))
        alike = ramp(unlike, 0.9, 0.45) * person * hair
        # If the person goes on beyond any head, that side has a neighbour, a hood or clutter.
        rim = _LARGEST_HEAD / size.clamp(min=0.1)
        beyond = sample(person, torch.cat([aside + x * rim, y * rim - 0.1], 1), HEAD_VIEW)
        own = torch.maximum(ramp(size, 1.05, 0.95), torch.maximum(1 - beyond, alike))
        cover = ramp(person * own, 0.15, 0.35) * ramp(size, _LARGEST_HEAD, _LARGEST_HEAD - 0.1)
        cover = _feathered(F.max_pool2d(torch.maximum(cover, ramp(face, 0.2, 0.4)), 3, 1, 1))
        beside_jaw = ramp(radius(x.abs() - 0.31, y - 0.45, 0.08, 0.12), 1, 0.8)
        long = ramp(mean_under(alike, beside_jaw), 0.25, 0.45)
        hanging = long * _feathered(torch.maximum(alike, person * hair * own * (y < 0.3)))
        outline = torch.cat([cover, hanging], 1)
        colour = mean_under(colours, (alike + 0.2 * person * hair * own) * beside_jaw)
        return outline, torch.cat([colour, long], 1).flatten(1), front.sigmoid()
