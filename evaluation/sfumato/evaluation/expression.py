"""Whether the new face's lips, eyes and jaw follow the real ones."""

import numpy as np

from sfumato.evaluation.dlib_models import DlibExpression
from sfumato.evaluation.judges import Judge

PARTS = ("lip_gap", "smile", "eye_opening")
_LEAST_FACES = 3


def open_judge() -> Judge:
    """dlib's 68 landmarks, which nothing here has learnt from."""
    return Judge("dlib", DlibExpression(), ("unprotected", "protected"))


def following(real: np.ndarray, new: np.ndarray) -> dict[str, dict[str, float]]:
    """From the judge's readings. A range runs from the 5th to the 95th percentile."""
    both = np.isfinite(real + new).all(1)
    figures = {}
    for column, part in enumerate(PARTS):
        correlation = share = np.nan
        if both.sum() >= _LEAST_FACES:
            pair = real[both, column], new[both, column]
            theirs, ours = (np.ptp(np.quantile(values, [0.05, 0.95])) for values in pair)
            if theirs:
                correlation, share = np.corrcoef(*pair)[0, 1] if ours else 0, ours / theirs
        figures[part] = {"correlation": float(correlation), "range_share": float(share)}
    return figures


def jaw_gap(real: np.ndarray, new: np.ndarray) -> dict[str, float] | None:
    """The mean distance between the two jaws' points, in eye distances, in the same picture."""
    if not (both := np.isfinite(real + new).all(1)).any():
        return None
    eyes_px, steps = real[both, len(PARTS)], (new - real)[both, len(PARTS) + 1 :]
    gaps = np.hypot(steps[:, ::2], steps[:, 1::2]).mean(1) / eyes_px
    median, p90 = np.quantile(gaps, [0.5, 0.9]).tolist()
    return {"faces": len(gaps), "median": median, "p90": p90}
