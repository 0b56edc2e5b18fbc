"""Whether a matcher still recognises protected faces."""

from typing import Any

import numpy as np

from sfumato.evaluation.dataset import Dataset
from sfumato.evaluation.judges import Judge
from sfumato.evaluation.readings import Readings
from sfumato.evaluation.verification import USUAL_FAR, Trials, share

# Each scenario's probes and references.
_SCENARIOS = {
    "unprotected": ("unprotected", "unprotected"),
    "xdr": ("protected", "unprotected"),
    "adr": ("protected", "protected"),
    "xdr_jpeg": ("jpeg", "unprotected"),
    "adr_jpeg": ("jpeg", "jpeg"),
    "xdr_virtual": ("virtual", "unprotected"),
    "xdr_single_frame": ("single_frame", "unprotected"),
    "xdr_visit": ("visit", "unprotected"),
    "across_keys": ("other_key", "protected"),
    "rekeyed": ("rekeyed", "protected"),
    "adr_enrolled": ("enrolled", "enrolled"),
    "across_bundles": ("protected", "enrolled"),
}
_BY_GROUP = ("unprotected", "xdr", "adr")


def match(matcher: Judge, readings: Readings, dataset: Dataset) -> dict[str, Any]:
    """The rates of each scenario for which there are pictures."""
    scenarios = _SCENARIOS | {
        f"xdr_{member.replace(' ', '_')}": (member, "unprotected") for member in readings.members
    }
    results: dict[str, Any] = {}
    for name, (probes, references) in scenarios.items():
        if not {probes, references} <= readings.variants.keys():
            continue
        scores = matcher.scores(readings.of(matcher, probes), readings.of(matcher, references))
        trials = Trials(scores, dataset.people, dataset.mates)
        results[name] = result = trials.summary()
        usual = results["unprotected"]["threshold"][str(USUAL_FAR)]
        rates = trials.rates(usual)
        result["at_unprotected_threshold"] = {"tar": rates["tar"], "far": rates["far"]}
        result["listed_pairs_auc"] = trials.listed_auc(dataset.listed_strangers)
        if probes != references:
            own = scores.diagonal()
            found = own[np.isfinite(own)]
            mean = float(found.mean()) if len(found) else np.nan
            result["same_photo"] = {"mean_score": mean, "passing": share(own > usual)}
        if name in _BY_GROUP:
            threshold = trials.threshold(USUAL_FAR)
            result["groups"] = {g: trials.rates(threshold, m) for g, m in dataset.groups.items()}
    return results


def own_photo(matcher: Judge, readings: Readings, dataset: Dataset) -> dict[str, Any]:
    """Each protected face's score with its own photo, over all and by group. It needs no pairs."""
    pairs = zip(*(readings.of(matcher, v) for v in ("protected", "unprotected")), strict=True)
    scores = np.array([matcher.scores(probe[None], real[None])[0, 0] for probe, real in pairs])

    def figures(members: np.ndarray) -> dict[str, float]:
        found = scores[members & np.isfinite(scores)]
        error = found.std(ddof=1) / len(found) ** 0.5 if len(found) > 1 else np.nan
        return {"faces": len(found), "mean": share(found), "standard_error": float(error)}

    groups = {"all": np.ones(len(scores), bool), **dataset.groups}
    return {name: figures(members) for name, members in groups.items()}
