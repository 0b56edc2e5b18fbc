"""Whether a protected face tells how light its owner's skin is, either way round."""

from typing import Any

import numpy as np

from sfumato.evaluation.judges import Judge
from sfumato.evaluation.lighting import skin_colour
from sfumato.evaluation.verification import auc, interval, resampled_people

LIGHTNESS = Judge(
    "skin lightness", lambda view: skin_colour(view.portrait)[:1], ("unprotected", "protected")
)


def tone_disclosure(real: np.ndarray, new: np.ndarray, people: np.ndarray) -> dict[str, Any] | None:
    """How well the `new` lightness of each photo tells the lighter half of the `real` ones."""
    known = np.isfinite(real + new)
    if not known.any():
        return None
    middle = np.median(real[known])
    light, dark = known & (real > middle), known & (real <= middle)
    area = auc(new[light], new[dark])
    draws = [auc(new[light], new[dark], n[light], n[dark]) for n in resampled_people(people)]
    return {"auc": area, "auc_interval": interval(draws), "disclosure": max(area, 1 - area)}
