"""Other light for a photo, and whether a new face has the real one's skin colour."""

from enum import StrEnum

import cv2
import numpy as np


class Lighting(StrEnum):
    AS_IS = "as-is"
    DIM = "dim"
    GREY = "grey"


_DIM_AND_GREEN = np.diag([0.42, 0.52, 0.34])
# Both cheeks, the nose and the forehead in an aligned portrait: top, bottom, left and right.
_SKIN = (142, 168, 84, 108), (142, 168, 148, 172), (122, 148, 120, 136), (84, 100, 108, 148)


def under(lighting: Lighting, image: np.ndarray) -> np.ndarray:
    if lighting is Lighting.GREY:
        return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return cv2.transform(image, _DIM_AND_GREEN) if lighting is Lighting.DIM else image


def skin_colour(portrait: np.ndarray) -> np.ndarray:
    """The median Lab colour of an aligned portrait's skin.

    The places are fixed, so that the parser which guides the relighting does not judge it too.
    """
    skin = np.concatenate([portrait[a:b, c:d].reshape(-1, 1, 3) for a, b, c, d in _SKIN])
    return np.median(cv2.cvtColor(skin.astype(np.float32) / 255, cv2.COLOR_RGB2Lab), axis=(0, 1))


def skin_distance(first: np.ndarray, second: np.ndarray) -> float:
    """The CIE 1976 distance between the skin colours of two aligned portraits."""
    return float(np.linalg.norm(skin_colour(first) - skin_colour(second)))
