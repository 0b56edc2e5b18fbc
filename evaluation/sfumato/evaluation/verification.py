"""Verification and search rates from match scores. Higher scores mean more alike; NaN failed."""

from collections.abc import Iterator
from typing import Any

import numpy as np

FARS = (0.01, 0.001)
_RESAMPLES = 200
_AUC_SAMPLE = 20_000
_CURVE_FARS = np.concatenate([np.geomspace(1e-4, 0.1, 25)[:-1], np.linspace(0.1, 1, 10)])


def auc(
    positives: np.ndarray,
    negatives: np.ndarray,
    positive_weights: np.ndarray | None = None,
    negative_weights: np.ndarray | None = None,
) -> float:
    """The chance that a positive outscores a negative, with ties as half. NaN without both."""
    ours = np.ones(len(positives)) if positive_weights is None else positive_weights
    theirs = np.ones(len(negatives)) if negative_weights is None else negative_weights
    if not ours.sum() or not theirs.sum():
        return np.nan
    order = np.argsort(negatives, kind="stable")
    ranked, below = negatives[order], np.concatenate([[0], np.cumsum(theirs[order])])
    beaten = sum(below[np.searchsorted(ranked, positives, side)] for side in ("left", "right"))
    return float(ours @ beaten / 2 / ours.sum() / below[-1])


def resampled_people(people: np.ndarray) -> Iterator[np.ndarray]:
    """For each bootstrap draw of people, how many times each photo is in it."""
    count = people.max() + 1
    for draw in np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES):
        yield draw[people].astype(np.float64)


def interval(draws: np.ndarray | list[float]) -> list[float]:
    """The middle 95% of the draws that have a value."""
    values = np.asarray(draws)[np.isfinite(draws)]
    return np.quantile(values, [0.025, 0.975]).tolist() if len(values) else [np.nan, np.nan]


def share(flags: np.ndarray) -> float:
    return float(flags.mean()) if flags.size else np.nan


class Trials:
    """Every comparison of one set of pictures (rows) with another of the same photos (columns).

    Each same-person pair counts in both directions, and a failed one is a miss. Impostors are all
    pairs of different people that have a score: a failure there would flatter the threshold.
    """

    def __init__(self, scores: np.ndarray, people: np.ndarray, mates: np.ndarray) -> None:
        self._scores, self._people = np.where(np.isnan(scores), -np.inf, scores), people
        self._probes, self._mates = np.concatenate([mates, mates[:, ::-1]]).T
        self.genuine = self._scores[self._probes, self._mates]
        self._is_impostor = (people[:, None] != people) & np.isfinite(self._scores)
        self.impostors = np.sort(self._scores[self._is_impostor])

    def threshold(self, far: float) -> float:
        """The lowest score that at most `far` of the impostors exceed."""
        count = len(self.impostors)
        return float(self.impostors[max(count - 1 - int(far * count), 0)]) if count else np.inf

    def rates(self, threshold: float, group: np.ndarray | None = None) -> dict[str, float]:
        """AUC, and the accept rates at a threshold, optionally among a mask of photos."""
        genuine, impostors = self.genuine, self.impostors
        if group is not None:
            genuine = genuine[group[self._probes]]
            impostors = self._scores[self._is_impostor & group & group[:, None]]
        return {
            "auc": auc(genuine, impostors),
            "tar": share(genuine > threshold),
            "far": share(impostors > threshold),
        }

    def listed_auc(self, strangers: np.ndarray) -> float:
        """AUC against only the given K x 2 different-person pairs."""
        scores = self._scores[tuple(np.concatenate([strangers, strangers[:, ::-1]]).T)]
        return auc(self.genuine, scores[np.isfinite(scores)])

    def rank_1(self) -> float:
        """How often a search of each person's first photo returns the probe's own person."""
        gallery = np.unique(self._people, return_index=True)[1]
        probes = np.setdiff1d(np.arange(len(self._people)), gallery)
        scores = self._scores[np.ix_(probes, gallery)]
        own = scores[np.arange(len(probes)), self._people[probes]]
        return share(np.isfinite(own) & ((scores >= own[:, None]).sum(1) == 1))

    def _bootstrap(self) -> np.ndarray:
        """AUC and the TAR at each of FARS, for each draw of people."""
        # Thresholds lie among the highest impostors, and a sample is enough for the AUC's spread.
        flat = self._scores.ravel()
        floor = self.threshold(max(10 * max(FARS), _AUC_SAMPLE / len(self.impostors)))
        top = np.flatnonzero(self._is_impostor & (self._scores >= floor))
        top = top[np.argsort(-flat[top])]
        sample = np.flatnonzero(self._is_impostor)
        if len(sample) > _AUC_SAMPLE:
            sample = np.random.default_rng(0).choice(sample, _AUC_SAMPLE)
        sample = sample[np.argsort(flat[sample])]
        top_pairs, sample_pairs = (np.divmod(cells, len(self._people)) for cells in (top, sample))
        is_impostor = self._is_impostor.astype(np.float32)

        draws = np.full((_RESAMPLES, 1 + len(FARS)), np.nan)
        for draw, counts in zip(draws, resampled_people(self._people), strict=True):
            weights = counts[self._probes]
            total = counts @ (is_impostor @ counts.astype(np.float32))
            if not weights.sum() or not total:
                continue
            impostor_weights = counts[sample_pairs[0]] * counts[sample_pairs[1]]
            draw[0] = auc(self.genuine, flat[sample], weights, impostor_weights)
            accepted = np.cumsum(counts[top_pairs[0]] * counts[top_pairs[1]])
            cuts = np.searchsorted(accepted, np.array(FARS) * total, "right").clip(0, len(top) - 1)
            draw[1:] = weights @ (self.genuine[:, None] > flat[top[cuts]]) / weights.sum()
        return draws

    def summary(self) -> dict[str, Any]:
        def tar(far: float) -> float:
            return share(self.genuine > self.threshold(far))

        draws = self._bootstrap() if len(self.impostors) else np.full((1, 1 + len(FARS)), np.nan)
        return {
            "genuine_trials": len(self.genuine),
            "failed_trials": int(np.isinf(self.genuine).sum()),
            "impostor_trials": len(self.impostors),
            "auc": auc(self.genuine, self.impostors),
            "auc_interval": interval(draws[:, 0]),
            "tar": {str(far): tar(far) for far in FARS},
            "tar_interval": {str(far): interval(draws[:, i]) for i, far in enumerate(FARS, 1)},
            "threshold": {str(far): self.threshold(far) for far in FARS},
            "rank_1": self.rank_1(),
            "roc": {"far": _CURVE_FARS.tolist(), "tar": [tar(far) for far in _CURVE_FARS]},
        }
