"""Attackers who have labelled faces of their own, and can run the protection on them."""

from typing import Any

import cv2
import numpy as np

from sfumato.evaluation.dataset import Dataset
from sfumato.evaluation.gender import separation
from sfumato.evaluation.judges import Judge
from sfumato.evaluation.readings import Readings
from sfumato.evaluation.views import View
from sfumato.pipeline.errors import InputError

_SIDE, _CELL, _DIRECTIONS = 128, 8, 9
_LEAST_OF_EACH = 5
# What each attack is trained on, and then tested on.
_ATTACKS = {
    "unprotected": ("unprotected", "unprotected"),
    "unaware": ("unprotected", "protected"),
    "retrained": ("protected", "protected"),
}


def _describe(view: View) -> np.ndarray:
    """Histograms of oriented gradients, and coarse colour."""
    small = cv2.resize(view.portrait, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    down, across = np.gradient(small.mean(2))
    direction = (np.arctan2(down, across) / np.pi * _DIRECTIONS).round().astype(int) % _DIRECTIONS
    cells = _SIDE // _CELL
    rows, columns = np.indices(direction.shape) // _CELL
    bins = (rows * cells + columns) * _DIRECTIONS + direction
    votes = np.bincount(bins.ravel(), np.hypot(down, across).ravel(), cells**2 * _DIRECTIONS)
    votes = votes.reshape(cells, cells, _DIRECTIONS)
    edges = np.sqrt(votes / (cv2.blur(votes.sum(2), (3, 3))[..., None] + _CELL**2))
    colour = cv2.resize(
        cv2.cvtColor(small, cv2.COLOR_RGB2LAB), (cells, cells), interpolation=cv2.INTER_AREA
    )
    return np.concatenate([edges.ravel(), colour.ravel() / 255]).astype(np.float32)


PICTURE_FEATURES = Judge("picture", _describe, ("unprotected", "protected"))


def attackers_photos(candidates: Dataset, evaluated: Dataset, limit: int | None) -> Dataset:
    """The photos with a gender label, without anyone who is evaluated."""
    known = {photo.person for photo in evaluated.photos}
    unseen = np.array([photo.person not in known for photo in candidates.photos])
    labelled = np.flatnonzero(unseen & np.isfinite(candidates.male))
    usable = candidates.subset(np.random.default_rng(0).permutation(labelled)[:limit].tolist())
    if min(np.sum(usable.male == 0), np.sum(usable.male == 1)) < _LEAST_OF_EACH:
        raise InputError(
            f"the attack data needs a labels.csv with at least {_LEAST_OF_EACH} photos of each "
            "gender, of people who are not in the evaluated folder"
        )
    return usable


def attack(
    features: Judge, taught: Readings, training: Dataset, tested: Readings, dataset: Dataset
) -> dict[str, Any]:
    """Fit a linear classifier to a judge's vectors of the attacker's photos, and score ours."""
    # scikit-learn is slow to load, and most runs do not need it.
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    results = {}
    for name, (source, target) in _ATTACKS.items():
        examples, faces = taught.of(features, source), tested.of(features, target)
        seen, found = np.isfinite(examples[:, 0]), np.isfinite(faces[:, 0])
        scores = np.full(len(faces), np.nan)
        if found.any() and len(set(training.male[seen])) == 2:
            # There are usually more features than examples, so the penalty grows with them.
            model = LogisticRegression(
                C=10 / faces.shape[1], class_weight="balanced", max_iter=1000
            )
            fitted = make_pipeline(StandardScaler(), model).fit(examples[seen], training.male[seen])
            scores[found] = fitted.decision_function(faces[found])
        results[name] = separation(scores, dataset) | {"training_faces": int(seen.sum())}
    return results
