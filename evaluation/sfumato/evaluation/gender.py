"""Whether classifiers still read gender from protected faces, and whether age survives."""

from typing import Any

import numpy as np

from sfumato.evaluation.dataset import Dataset
from sfumato.evaluation.judges import Judge
from sfumato.evaluation.readings import Readings
from sfumato.evaluation.verification import auc, interval, resampled_people

_CURVE_RATES = np.linspace(0, 1, 41)


def equal_error(men: np.ndarray, women: np.ndarray) -> float:
    """The share that is misread, at the threshold where it is the same for both."""
    if not (len(men) and len(women)):
        return np.nan
    cuts = np.unique([-np.inf, *men, *women])
    low_men, low_women = (np.searchsorted(np.sort(s), cuts, "right") / len(s) for s in (men, women))
    return float(np.interp(1, low_men + low_women, low_men))


def separation(scores: np.ndarray, dataset: Dataset) -> dict[str, Any]:
    """How well one score for each photo tells male from female. Photos without one are left out.

    `disclosure` is max(AUC, 1 - AUC): a classifier that is reliably wrong gives as much away.
    """
    men, women = (np.isfinite(scores) & (dataset.male == code) for code in (1, 0))
    area = auc(scores[men], scores[women])
    draws = [
        auc(scores[men], scores[women], n[men], n[women]) for n in resampled_people(dataset.people)
    ]
    cuts = np.quantile(scores[women], 1 - _CURVE_RATES, method="lower") if np.isfinite(area) else []
    return {
        "faces": int(men.sum() + women.sum()),
        "auc": area,
        "auc_interval": interval(draws),
        "disclosure": max(area, 1 - area),
        "equal_error": equal_error(scores[men], scores[women]),
        "roc": {
            "women_called_men": [*(float(np.mean(scores[women] > cut)) for cut in cuts), 1.0],
            "men_called_men": [*(float(np.mean(scores[men] > cut)) for cut in cuts), 1.0],
        },
    }


def classify(classifier: Judge, readings: Readings, dataset: Dataset) -> dict[str, Any]:
    """`protected` is what the server returns, that is the member that the key chose."""
    variants = [variant for variant in readings.variants if variant != "mirrored"]
    scores = {variant: readings.of(classifier, variant)[:, 0] for variant in variants}
    if separation(scores["unprotected"], dataset)["auc"] < 0.5:
        scores = {variant: -values for variant, values in scores.items()}
    if readings.members:
        members = np.array([scores[member] for member in readings.members])
        # Equation 1 of the SAN paper.
        lowest, highest = np.fmin.reduce(members, 0), np.fmax.reduce(members, 0)
        worst = np.where(dataset.male == 1, np.asarray(lowest), np.asarray(highest))
        scores |= {"best_member": worst, "mean_of_members": np.mean(members, 0)}
    results = {name.replace(" ", "_"): separation(s, dataset) for name, s in scores.items()}
    for variant in ("unprotected", "protected"):
        known = np.isfinite(scores[variant])
        results[variant]["groups"] = {
            group: auc(*(scores[variant][known & mask & (dataset.male == code)] for code in (1, 0)))
            for group, mask in dataset.groups.items()
            if not group.startswith("gender: ")
        }
    return results


def age_retention(estimator: Judge, readings: Readings, dataset: Dataset) -> dict[str, Any]:
    """Changes of the estimated age and errors against the labels, in years."""
    before, after = (
        readings.of(estimator, variant)[:, 0] for variant in ("unprotected", "protected")
    )
    both = np.isfinite(before + after)
    before, after, true = before[both], after[both], dataset.ages[both]

    def mean(values: np.ndarray) -> float:
        return float(np.nanmean(values)) if np.isfinite(values).any() else np.nan

    varied = len(before) > 1 and before.std() > 0 and after.std() > 0
    return {
        "estimator": estimator.name,
        "faces": len(before),
        "mean_change": mean(after - before),
        "mean_absolute_change": mean(np.abs(after - before)),
        "correlation": float(np.corrcoef(before, after)[0, 1]) if varied else np.nan,
        "unprotected_error": mean(np.abs(before - true)),
        "protected_error": mean(np.abs(after - true)),
    }
