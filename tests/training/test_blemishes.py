"""Each penalty on DisenNet's fields answers to the flaw that it is named for."""

import pytest
import torch

from sfumato.models.disennet import LEFT, TOP
from sfumato.pipeline.geometry import FFHQ_XY
from sfumato.training.blemishes import blemishes

PLACES_XY = {
    "eyes": FFHQ_XY[0],
    "bridge": FFHQ_XY[:2].mean(0),
    "lips": FFHQ_XY[3:].mean(0),
    "rim": (LEFT + 16, TOP + 80),
}


def penalties_for_a_stroke(place):
    shade = torch.zeros(1, 5, 80, 80)
    x, y = (int(PLACES_XY[place][0] - LEFT) // 2, int(PLACES_XY[place][1] - TOP) // 2)
    shade[:, :4, y, x - 2 : x + 2] = 0.3
    return blemishes(torch.zeros(1, 2, 40, 40), shade, FFHQ_XY[None])


@pytest.mark.parametrize("part", PLACES_XY)
def test_a_stroke_costs_most_on_the_part_that_a_penalty_guards(part):
    elsewhere = [penalties_for_a_stroke(place)[part] for place in PLACES_XY if place != part]
    assert penalties_for_a_stroke(part)[part] > 2 * max(elsewhere)


def test_rippling_flow_is_penalised_and_an_even_stretch_is_not_a_ripple():
    ramp = torch.linspace(-1, 1, 40).expand(1, 2, 40, 40)
    even, rippled = (
        blemishes(flow, torch.zeros(1, 5, 80, 80), FFHQ_XY[None])
        for flow in (ramp, torch.sin(40 * ramp))
    )
    assert even["stretch"] > 0
    assert even["bend"] < 1e-9 < 0.1 < rippled["bend"]
