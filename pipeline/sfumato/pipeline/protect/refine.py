"""High effort: moves DisenNet's fields, step by step, to where both encoders see the identity.

The graph gives each step's slope. What keeps the face looking like one is here: steps are smooth,
spare the parts that show paint most, and die away unless the slope keeps asking for them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from sfumato.pipeline.find.candidates import around
from sfumato.pipeline.find.triage import from_landmarks
from sfumato.pipeline.find.views import look
from sfumato.pipeline.geometry import chain, invert
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.picture import Picture
from sfumato.pipeline.track.looks import look_noise
from sfumato.runtime.alignment import CROP_SIZE, FIELD_CELLS, LEFT, MATCHER_SIZE, TOP, WINDOW
from sfumato.runtime.backend import Buffer

STEPS, _REALIGN_STEPS = 12, 3
# For the flow's x and y, the gain and the contrast.
_RATES = (0.035, 0.035, 0.009, 0.03)
_BLUR_CELLS = (1.8, 1.8, 0.9, 1.2)
_MOMENTUM, _KEPT, _SLOWING = 0.6, 0.96, 0.7
_EVENNESS = 0.5  # At 0 a cell moves in proportion to its slope, and at 1 all move alike.
_JITTER = 0.02  # Of half a view's side. Other matchers align faces a little differently.
_RIM = 0.3


def one_pass(kit: Kit, inputs: Mapping[str, Buffer]) -> dict[str, Buffer]:
    """What the `disennet` graph answers. It is given the `second` embedding if it takes one."""
    taken = (name for name in inputs if name != "second" or kit.setup.second_size)
    return kit.run("disennet", **{name: inputs[name] for name in taken})


def refine(
    kit: Kit, inputs: Mapping[str, Buffer], pictures: Sequence[Picture]
) -> dict[str, Buffer]:
    """As the `disennet` graph answers, for its inputs and the `second` embedding."""
    blur = _blurs()
    more = pull = np.zeros((len(pictures), 4, FIELD_CELLS, FIELD_CELLS))
    outputs = one_pass(kit, inputs)
    for step in range(STEPS + 1):
        if step % _REALIGN_STEPS == 0 and step < STEPS:
            landmarks = _landmarks(kit, outputs["protected"], pictures)
            room = np.array([_room(points) for points in landmarks])
        views = kit.column([_views(kit.framing.to_matcher(xy), step) for xy in landmarks])
        outputs = kit.run("refine", more=kit.column(list(more)), views=views, **inputs)
        slope = kit.backend.download(outputs["slope"])
        pull = _MOMENTUM * pull + blur @ (slope * room) @ blur.swapaxes(1, 2)
        local = blur @ pull**2 @ blur.swapaxes(1, 2)
        whole = local.mean((2, 3), keepdims=True)
        evened = pull / np.sqrt(_EVENNESS * local + (1 - _EVENNESS) * whole + 1e-20)
        rates = (1 - _SLOWING * step / STEPS) * np.reshape(_RATES, (4, 1, 1))
        more = _KEPT * more + rates * room * evened
    return outputs


def _landmarks(kit: Kit, crops: Buffer, pictures: Sequence[Picture]) -> np.ndarray:
    """Of the drawn faces, since a matcher aligns by those."""
    frontal = [from_landmarks(kit.framing.crop_xy)] * len(pictures)
    frames = map(kit.backend.quantise, kit.backend.split(crops))
    drawn = [replace(picture, frame=next(frames)) for picture in pictures]
    points = look(kit, "locator", drawn, around(frontal))[0]["landmarks"]
    return np.stack([points.real, points.imag], 2)


def _to_unit(side: int, left: int = 0, top: int = 0) -> np.ndarray:
    """From pixels to a square's span of -1 to 1."""
    scale = 2 / side
    return np.array([[scale, 0, scale * (0.5 - left) - 1], [0, scale, scale * (0.5 - top) - 1]])


def _views(to_matcher: np.ndarray, step: int) -> np.ndarray:
    """Each encoder's view of the crop, and the way back, as the graph takes them."""
    views = []
    noises = look_noise(bytes([step]), 8).reshape(2, 4) * _JITTER
    for encoder, (zoom, turn, x, y) in enumerate(noises):
        mirror = -1 if (step + encoder) % 2 else 1
        jitter = np.array([[mirror * (1 + zoom), -mirror * turn, x], [turn, 1 + zoom, y]])
        to_view = chain(chain(to_matcher, _to_unit(MATCHER_SIZE)), jitter)
        from_window = invert(_to_unit(WINDOW, LEFT, TOP))
        views.append([chain(invert(to_view), _to_unit(CROP_SIZE)), chain(from_window, to_view)])
    return np.array(views)


def _blurs() -> np.ndarray:
    """For each field, the matrix that blurs along one axis."""
    apart = np.arange(FIELD_CELLS) - np.arange(FIELD_CELLS)[:, None]
    weights = np.exp(-0.5 * (apart / np.reshape(_BLUR_CELLS, (4, 1, 1))) ** 2)
    return weights / weights.sum(2, keepdims=True)


def _room(landmarks_xy: np.ndarray) -> np.ndarray:
    """From 0 to 1: how freely each field may change in each cell."""
    axis = (np.arange(FIELD_CELLS) + 0.5) * WINDOW / FIELD_CELLS

    def near(points: np.ndarray, half_width_px: int, half_height_px: int) -> np.ndarray:
        x, y = points.mean(0) - (LEFT, TOP)
        return np.exp(
            -(((axis - x) / half_width_px) ** 4) - ((axis[:, None] - y) / half_height_px) ** 4
        )

    face = _RIM + (1 - _RIM) * near(landmarks_xy, 56, 68)
    eyes = near(landmarks_xy[:1], 14, 8) + near(landmarks_xy[1:2], 14, 8)
    bridge, lips = near(landmarks_xy[:2], 15, 13), near(landmarks_xy[3:], 26, 9)
    moustache = near(landmarks_xy[2:] - np.array([0, 2]), 26, 8)
    gain = face * (1 - 0.8 * eyes) * (1 - 0.6 * bridge) * (1 - 0.6 * moustache)
    return np.stack([face, face, gain, face * (1 - 0.7 * eyes) * (1 - 0.7 * lips)])
