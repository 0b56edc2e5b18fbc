"""Runs an evaluation: one pass over the photos, then the figures."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

import numpy as np

from sfumato.evaluation.attacks import attack, attackers_photos
from sfumato.evaluation.clips import judge_clip
from sfumato.evaluation.dataset import Dataset, Photo, load_dataset
from sfumato.evaluation.expression import following, jaw_gap
from sfumato.evaluation.gender import age_retention, classify
from sfumato.evaluation.hiding import Hiding
from sfumato.evaluation.lineup import CANDIDATES, play
from sfumato.evaluation.matching import match, own_photo
from sfumato.evaluation.panel import Panel
from sfumato.evaluation.protection import protect_photo
from sfumato.evaluation.readings import Readings
from sfumato.evaluation.settings import Settings
from sfumato.evaluation.sheets import Sheets
from sfumato.evaluation.skin_tone import LIGHTNESS, tone_disclosure
from sfumato.evaluation.verification import USUAL_FAR, share
from sfumato.pipeline.engine import Engine
from sfumato.pipeline.errors import InputError, UnsupportedError
from sfumato.pipeline.options import Output

Progress = Callable[[Sequence[Photo], str], Iterable[Photo]]

_SOUND_JUDGE_AUC = 0.9
_SOUND_ATTACK_AUC = 0.8
_BLIND_PARSER_PA = 0.98


@dataclass(frozen=True, eq=False)
class Evaluation:
    """`figures` is what report.json holds, but with NaN for null. `sheets` are RGB pictures."""

    figures: dict[str, Any]
    sheets: dict[str, np.ndarray]


def _check(dataset: Dataset, settings: Settings) -> None:
    """Refuse before the long pass, not after it."""
    people = dataset.people.max() + 1
    paired = len(dataset.mates) and people > 1
    only_grouped = dataset.groups and not len(dataset.mates)
    if settings.matchers and not (paired or only_grouped or settings.attack_data):
        raise InputError(
            "matching needs two people, and two photos of one of them: give each person a folder, "
            "or add a 'person' column to labels.csv"
        )
    if settings.lineup_model and not (len(dataset.mates) and people >= CANDIDATES):
        raise InputError(f"the line-up needs {CANDIDATES} people, and two photos of one of them")
    if (settings.classifiers or settings.attack_data) and not {0, 1} <= set(dataset.male):
        raise InputError(
            "gender is judged against labels: labels.csv needs both F and M under 'gender'"
        )


def _coverage(dataset: Dataset, readings: Readings, hiding: Hiding) -> dict[str, Any]:
    protected = np.array(readings.outcomes) == "protected"

    def group(mask: np.ndarray) -> dict[str, Any]:
        leaks, skins = (v[mask & np.isfinite(v)] for v in (hiding.leaks, hiding.skins))
        median, p95 = np.quantile(skins, [0.5, 0.95]).tolist() if len(skins) else (np.nan, np.nan)
        return {
            "photos": int(mask.sum()),
            "protected": share(protected[mask]),
            "leak": share(leaks),
            "skin": {"median": median, "p95": p95},
        }

    outcomes = zip(dataset.photos, readings.outcomes, strict=True)
    return {
        "photos": len(dataset.photos),
        "people": int(dataset.people.max() + 1),
        "same_person_pairs": len(dataset.mates),
        "protected": share(protected),
        "outcomes": dict(Counter(readings.outcomes).most_common()),
        "not_found_again": readings.not_found_again,
        "failures": {photo.name: outcome for photo, outcome in outcomes if outcome != "protected"},
        "groups": {name: group(mask) for name, mask in dataset.groups.items()},
    }


def _read_training(
    engine: Engine, panel: Panel, settings: Settings, training: Dataset, progress: Progress
) -> Readings:
    options = replace(settings.options, all_members=False)
    plain = replace(settings, options=options, jpeg=False, controls=False, visits=False)
    readings = Readings(panel.attack_features)
    for photo in progress(training.photos, "attacker's photos"):
        readings.add(protect_photo(photo.path, engine, panel.detector, plain))
    return readings


def _not_run(figures: dict[str, Any], settings: Settings) -> dict[str, str]:
    parts = {
        "matching": (figures["matching"], "needs --matcher and pairs of photos"),
        "JPEG copies": (settings.jpeg, "turned off by --no-jpeg"),
        "mirrored and virtual-only controls": (settings.controls, "needs --controls"),
        "visits against single frames": (settings.visits, "needs --visits"),
        "line-up proxy": (figures["lineup"], "needs --lineup"),
        "expression": (settings.expression, "needs --expression"),
        "jaw gap": (figures["jaw"], "needs --expression and --output frame"),
        "steps from frame to frame": (settings.clips, "needs --clip"),
        "LPIPS": (settings.lpips, "needs --lpips"),
        "gender classifiers": (figures["gender"], "needs --classifier"),
        "age retention": (figures["age"], "needs --age-estimator"),
        "gender attacks": (figures["attacks"], "needs --attack-data"),
    }
    return {name: reason for name, (ran, reason) in parts.items() if not ran}


def _warnings(figures: dict[str, Any]) -> list[str]:
    warnings = []
    for name, results in [*figures["matching"].items(), *figures["gender"].items()]:
        if not (area := results["unprotected"]["auc"]) >= _SOUND_JUDGE_AUC:
            warnings.append(
                f"{name} reaches only AUC {area:.3f} on unprotected faces, so its figures say "
                "little. Check the range, colour order and framing of its input."
            )
    if figures["hiding"].get("stranger", {}).get("pa", {}).get("mean", 0) > _BLIND_PARSER_PA:
        warnings.append(
            "The parser gives strangers the same map, so the layout figures say little."
        )
    if attacks := figures["attacks"]:
        for name, results in [("pictures", attacks["picture"]), *attacks["embedding"].items()]:
            if not (area := results["unprotected"]["auc"]) >= _SOUND_ATTACK_AUC:
                warnings.append(
                    f"The attack on {name} reaches only AUC {area:.3f} with no protection, so its "
                    "failure proves little. Give it more photos."
                )
    counts = [results["xdr"]["impostor_trials"] for results in figures["matching"].values()]
    if counts and min(counts) * USUAL_FAR < 10:
        warnings.append(f"{min(counts)} impostor trials are too few to fix FAR {USUAL_FAR} well.")
    return warnings


def evaluate(
    engine: Engine,
    settings: Settings,
    progress: Progress = lambda photos, _: photos,
    enroller: Engine | None = None,
) -> Evaluation:
    """Protect each photo once and judge the results. Raises InputError for unusable settings.

    With an `enroller`, they are also matched against a gallery of its crops.
    """
    info, options = engine.info, settings.options
    if options.mode not in info.modes:
        raise UnsupportedError(f"this bundle offers {', '.join(info.modes)}, not {options.mode}")
    if not info.members:
        settings = replace(settings, options=replace(options, all_members=False))
    everyone = load_dataset(settings.data, settings.pairs, settings.labels)
    dataset = everyone.limited(settings.limit)
    _check(dataset, settings)
    training = None
    if settings.attack_data:
        training = attackers_photos(load_dataset(settings.attack_data), everyone, settings.limit)
    panel = Panel(settings, info.members)
    clips = {
        f"{number}. {clip.name}": judge_clip(engine, clip, options, panel.expression)
        for number, clip in enumerate(settings.clips, 1)
    }

    readings = Readings(panel.judges)
    hiding = Hiding(dataset, engine, panel.lpips, options.output is Output.FRAME)
    sheets = Sheets(settings.sheet_size, len(dataset.photos))
    for index, photo in enumerate(progress(dataset.photos, "photos")):
        specimen = protect_photo(photo.path, engine, panel.detector, settings, enroller)
        readings.add(specimen)
        hiding.add(index, specimen)
        sheets.add(index, specimen, hiding.leaks[index])

    real_tones, new_tones = (readings.of(LIGHTNESS, v)[:, 0] for v in LIGHTNESS.variants or ())
    figures: dict[str, Any] = {
        "run": {
            "sfumato": version("sfumato"),
            "bundle": f"{info.bundle_name} {info.bundle_version}",
            "backend": info.backend,
            "mode": options.mode.value,
            "effort": options.effort.value,
            "output": options.output.value,
            "cover": options.cover.value,
            "lighting": settings.lighting.value,
            "strength": options.strength,
            "background": "keep" if options.keeps_background else "replace",
            "data": settings.data.resolve().name,
            "detector": settings.detector.name if settings.detector else "the bundle's own",
        },
        "coverage": _coverage(dataset, readings, hiding),
        "matching": {
            j.name: match(j, readings, dataset) for j in panel.matchers if len(dataset.mates)
        },
        "own_photo": {j.name: own_photo(j, readings, dataset) for j in panel.matchers},
        "hiding": hiding.summary(),
        "skin_tone": tone_disclosure(real_tones, new_tones, dataset.people),
        "lineup": play(panel.observer, readings, dataset) if panel.observer else None,
        "gender": {judge.name: classify(judge, readings, dataset) for judge in panel.classifiers},
        "age": age_retention(panel.age, readings, dataset) if panel.age else None,
        "attacks": None,
        "expression": None,
        "jaw": None,
        "clips": clips,
    }
    if judge := panel.expression:
        real, new = (readings.of(judge, variant) for variant in judge.variants or ())
        figures["expression"] = following(real, new)
        figures["jaw"] = jaw_gap(real, new) if options.output is Output.FRAME else None
    if training:
        taught = _read_training(engine, panel, settings, training, progress)
        picture, *probes = (
            attack(j, taught, training, readings, dataset) for j in panel.attack_features
        )
        names = [matcher.name for matcher in panel.matchers]
        figures["attacks"] = {
            "picture": picture,
            "embedding": dict(zip(names, probes, strict=True)),
        }
    figures["not_run"] = _not_run(figures, settings)
    figures["warnings"] = [*dataset.notes, *_warnings(figures)]
    return Evaluation(figures, sheets.pictures())
