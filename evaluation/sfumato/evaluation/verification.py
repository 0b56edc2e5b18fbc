"""Verification and search rates from match scores. Higher scores mean more alike; NaN failed."""

from collections.abc import Iterator
from typing import Any

import numpy as np

USUAL_FAR = 0.001
FALSE_ALARMS = (0.1, 0.01)  # The shares of strangers who are taken for someone in a gallery.
_FARS = (0.01, USUAL_FAR, 0.0001)
_LEAST_FALSE_ACCEPTS = 10  # A rate under the usual one needs enough pairs for this many.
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
    """Their mean, or NaN if there are none."""
    return float(flags.mean()) if flags.size else np.nan


def _exceeded_by(rate: float, ascending: np.ndarray) -> float:
    count = len(ascending)
    return float(ascending[max(count - 1 - int(rate * count), 0)]) if count else np.inf


class Trials:
    """Every comparison of one set of pictures (rows) with another of the same photos (columns).

    Each same-person pair counts in both directions, and a failed one is a miss. Impostors are all
    pairs of different people that have a score: a failure there would flatter the threshold.
    """

    def __init__(self, scores: np.ndarray, people: np.ndarray, mates: np.ndarray) -> None:
        self._scores, self._people = np.where(np.isnan(scores), -np.inf, scores), people
        self._probes, self._mates = np.concatenate([mates, mates[:, ::-1]]).T
        self.genuine = self._scores[self._probes, self._mates]
        apart = people[:, None] != people
        least = min(USUAL_FAR, _LEAST_FALSE_ACCEPTS / max(apart.sum() / 2, 1))
        self.fars = [far for far in _FARS if far >= least]
        self._is_impostor = apart & np.isfinite(self._scores)
        self.impostors = np.sort(self._scores[self._is_impostor])

    def threshold(self, far: float) -> float:
        """The lowest score that at most `far` of the impostors exceed."""
        return _exceeded_by(far, self.impostors)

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

    def open_search(self) -> dict[str, Any]:
        """A search of every second person's first photo, with the other people as strangers."""
        gallery = np.unique(self._people, return_index=True)[1][::2]
        probes = np.setdiff1d(np.arange(len(self._people)), gallery)
        scores, people = self._scores[np.ix_(probes, gallery)], self._people[probes]
        best, enrolled = scores.max(1), np.isin(people, self._people[gallery])
        right = self._people[gallery][scores.argmax(1)] == people
        strangers = np.sort(best[~enrolled & np.isfinite(best)])
        thresholds = {str(rate): _exceeded_by(rate, strangers) for rate in FALSE_ALARMS}
        return {
            "gallery": len(gallery),
            "strangers": len(strangers),
            "threshold": thresholds,
            "found": {key: share((right & (best > t))[enrolled]) for key, t in thresholds.items()},
        }

    def _bootstrap(self) -> np.ndarray:
        """AUC and the TAR at each FAR, for each draw of people."""
        # Thresholds lie among the highest impostors, and a sample is enough for the AUC's spread.
        flat = self._scores.ravel()
        floor = self.threshold(max(10 * max(self.fars), _AUC_SAMPLE / len(self.impostors)))
        top = np.flatnonzero(self._is_impostor & (self._scores >= floor))
        top = top[np.argsort(-flat[top])]
        sample = np.flatnonzero(self._is_impostor)
        if len(sample) > _AUC_SAMPLE:
            sample = np.random.default_rng(0).choice(sample, _AUC_SAMPLE)
        sample = sample[np.argsort(flat[sample])]
        top_pairs, sample_pairs = (np.divmod(cells, len(self._people)) for cells in (top, sample))
        is_impostor = self._is_impostor.astype(np.float32)

        draws = np.full((_RESAMPLES, 1 + len(self.fars)), np.nan)
        for draw, counts in zip(draws, resampled_people(self._people), strict=True):
            weights = counts[self._probes]
            total = counts @ (is_impostor @ counts.astype(np.float32))
            if not weights.sum() or not total:
                continue
            impostor_weights = counts[sample_pairs[0]] * counts[sample_pairs[1]]
            draw[0] = auc(self.genuine, flat[sample], weights, impostor_weights)
            accepted = np.cumsum(counts[top_pairs[0]] * counts[top_pairs[1]])
            cuts = np.searchsorted(accepted, np.array(self.fars) * total, "right").clip(
                0, len(top) - 1
            )
            draw[1:] = weights @ (self.genuine[:, None] > flat[top[cuts]]) / weights.sum()
        return draws

    def summary(self) -> dict[str, Any]:
        def tar(far: float) -> float:
            return share(self.genuine > self.threshold(far))

        draws = (
            self._bootstrap() if len(self.impostors) else np.full((1, 1 + len(self.fars)), np.nan)
        )
        return {
            "genuine_trials": len(self.genuine),
            "failed_trials": int(np.isinf(self.genuine).sum()),
            "impostor_trials": len(self.impostors),
            "auc": auc(self.genuine, self.impostors),
            "auc_interval": interval(draws[:, 0]),
            "tar": {str(far): tar(far) for far in self.fars},
            "tar_interval": {str(far): interval(draws[:, i]) for i, far in enumerate(self.fars, 1)},
            "threshold": {str(far): self.threshold(far) for far in self.fars},
            "rank_1": self.rank_1(),
            "open_search": self.open_search(),
            "roc": {"far": _CURVE_FARS.tolist(), "tar": [tar(far) for far in _CURVE_FARS]},
        }
