"""The figures as titled tables of plain text, for the terminal and the HTML report alike."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sfumato.evaluation.protection import JPEG_QUALITY
from sfumato.evaluation.verification import USUAL_FAR

_TITLES = {
    "xdr": "XDR",
    "adr": "ADR",
    "xdr_jpeg": f"XDR, JPEG {JPEG_QUALITY}",
    "adr_jpeg": f"ADR, JPEG {JPEG_QUALITY}",
    "xdr_virtual": "XDR, virtual only",
    "adr_enrolled": "ADR, gallery's bundle",
    "jpeg": f"protected, JPEG {JPEG_QUALITY}",
    "virtual": "virtual only",
    "best_member": "best member (needs the true label)",
    "mean_of_members": "mean of all members",
}
_LAYOUT = ("pa", "mpa", "miou", "fwiou", "yaw_error", "pitch_error", "roll_error")


@dataclass(frozen=True)
class Table:
    """`topic` is the key in the figures; a `detail` is left out of the terminal's summary."""

    topic: str
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    detail: bool = False


def title(key: str) -> str:
    return _TITLES.get(key) or key.replace("xdr_", "XDR, ").replace("_", " ")


def _number(value: float, bounds: Sequence[float] = (), digits: int = 3) -> str:
    if not math.isfinite(value):
        return "n/a"
    if bounds and math.isfinite(bounds[0]):
        return f"{value:.{digits}f} ({bounds[0]:.{digits}f}-{bounds[1]:.{digits}f})"
    return f"{value:.{digits}f}"


def _mean(measures: dict[str, Any], name: str, with_interval: bool = False) -> str:
    measure = measures.get(name, {"mean": math.nan, "interval": ()})
    return _number(measure["mean"], measure["interval"] if with_interval else ())


def _coverage(coverage: dict[str, Any]) -> Iterator[Table]:
    counts = {**coverage["outcomes"]}
    if coverage["not_found_again"]:
        counts["protected, but no face found in the crop"] = coverage["not_found_again"]
    yield Table(
        "coverage",
        "Photos",
        f"{coverage['photos']} photos of {coverage['people']} people, with "
        f"{coverage['same_person_pairs']} same-person pairs. Each failure is a miss in matching.",
        ["Outcome", "Photos", "Share"],
        [[k.replace("_", " "), str(n), f"{n / coverage['photos']:.1%}"] for k, n in counts.items()],
    )
    yield Table(
        "coverage",
        "Photos by group",
        "Figures for a small group are rough.",
        ["Group", "Photos", "Protected", "Leak", "Skin colour", "Its 95th percentile"],
        [
            [
                name,
                str(group["photos"]),
                f"{group['protected']:.1%}",
                _number(group["leak"]),
                *(_number(value, digits=1) for value in group["skin"].values()),
            ]
            for name, group in coverage["groups"].items()
        ],
        detail=True,
    )


def _matching(name: str, scenarios: dict[str, Any]) -> Iterator[Table]:
    fars = list(scenarios["xdr"]["tar"])
    yield Table(
        "matching",
        f"Matching on {name}",
        "XDR matches a protected photo with another, unprotected one; ADR matches two protected "
        "photos. Pseudonyms should match in ADR, and neither in XDR nor across keys. Brackets hold "
        "95% intervals, bootstrapped by person.",
        ["Scenario", "AUC", *(f"TAR at FAR {far}" for far in fars), "Rank 1"],
        [
            [
                title(key),
                _number(result["auc"], result["auc_interval"]),
                *(_number(result["tar"][far], result["tar_interval"][far]) for far in fars),
                _number(result["rank_1"]),
            ]
            for key, result in scenarios.items()
        ],
    )
    yield Table(
        "matching",
        f"Thresholds for {name}",
        "Accept a pair whose score is above the threshold for the false-accept rate that you need.",
        ["Scenario", *(f"FAR {far}" for far in fars)],
        [[title(key), *map(_number, r["threshold"].values())] for key, r in scenarios.items()],
    )
    searches = {key: result["open_search"] for key, result in scenarios.items()}
    yield Table(
        "matching",
        f"Search with strangers on {name}",
        f"The share of enrolled people's photos that find their own among "
        f"{searches['xdr']['gallery']} people, and in brackets the threshold, when a given "
        f"share of {searches['xdr']['strangers']} strangers' photos match someone. A larger "
        "gallery needs a higher threshold.",
        ["Scenario", *(f"{float(rate):.0%} of strangers" for rate in searches["xdr"]["found"])],
        [
            [
                title(key),
                *(f"{_number(v)} ({_number(r['threshold'][k])})" for k, v in r["found"].items()),
            ]
            for key, r in searches.items()
        ],
    )
    threshold = scenarios["unprotected"]["threshold"][str(USUAL_FAR)]
    absent = {"mean_score": math.nan, "passing": math.nan}
    yield Table(
        "matching",
        f"At the unprotected threshold of {name}",
        f"What passes if the threshold stays at {threshold:.3f}, which gives FAR {USUAL_FAR} on "
        "unprotected photos.",
        ["Scenario", "Same person", "Impostors", "Same photo", "Same-photo score"],
        [
            [
                title(key),
                _number(result["at_unprotected_threshold"]["tar"]),
                _number(result["at_unprotected_threshold"]["far"], digits=4),
                *(_number(result.get("same_photo", absent)[k]) for k in ("passing", "mean_score")),
            ]
            for key, result in scenarios.items()
        ],
        detail=True,
    )
    grouped = {key: result["groups"] for key, result in scenarios.items() if "groups" in result}
    yield Table(
        "matching",
        f"Matching on {name} by group",
        f"AUC / TAR / FAR, with impostors from the same group, at the threshold that gives FAR "
        f"{USUAL_FAR} over all photos.",
        ["Group", *map(title, grouped)],
        [
            [
                group,
                *(" / ".join(map(_number, rates[group].values())) for rates in grouped.values()),
            ]
            for group in grouped["xdr"]
        ],
        detail=True,
    )


def _own_photo(name: str, groups: dict[str, Any]) -> Table:
    overall = groups["all"]["mean"]
    return Table(
        "own_photo",
        f"Each face with its own photo, on {name}",
        "The mean score of a protected face with the photo that it was made from. Masked faces are "
        "left out. A group far below the rest is served worse.",
        ["Group", "Faces", "Score", "Standard error", "From the mean"],
        [
            [
                group,
                str(row["faces"]),
                *map(_number, (row["mean"], row["standard_error"], row["mean"] - overall)),
            ]
            for group, row in groups.items()
        ],
    )


def _hiding(hiding: dict[str, Any], mode: str) -> Iterator[Table]:
    protected = hiding["protected"]
    pixels = ["ssim", "mae", "rmse", *(["lpips"] if "lpips" in protected else [])]
    yield Table(
        "hiding",
        "Likeness to the original",
        "Leak is how much of the real inner face's shading shows, from 0 to 1. Unlike the pixel "
        "measures, it sees through a mirror or a shift."
        + (" Gender mode keeps the look, so here high is right." if mode == "gender" else ""),
        ["Picture", "Leak", "Leak, 95th percentile", *(name.upper() for name in pixels)],
        [
            [
                title(variant),
                _mean(measures, "leak", with_interval=True),
                _number(measures.get("leak", {}).get("p95", math.nan)),
                *(_mean(measures, name) for name in pixels),
            ]
            for variant, measures in sorted(hiding.items(), key=lambda row: row[0] == "stranger")
        ],
    )
    if skin := protected.get("skin"):
        yield Table(
            "hiding",
            "Skin colour",
            "The Lab distance between the real and the new face. Only where the scene is shown "
            "should it be small: a crop with a generated background is not relit.",
            ["Median", "95th percentile"],
            [[_number(skin[key], digits=1) for key in ("median", "p95")]],
        )
    yield Table(
        "hiding",
        "Layout kept",
        "Parsing, yaw and pitch are measured by the bundle's own parser, which the mapper was "
        "trained against, so they flatter it. Angles are mean absolute errors in degrees.",
        ["Picture", "PA", "MPA", "MIoU", "FWIoU", "Yaw", "Pitch", "Roll"],
        [
            [title(variant), *(_mean(hiding[variant], name) for name in _LAYOUT)]
            for variant in ("protected", "virtual", "stranger")
            if variant in hiding
        ],
    )


def _expression(parts: dict[str, Any]) -> Table:
    return Table(
        "hiding",
        "Expression",
        "How the new face follows the real one over the photos, by dlib's landmarks. Only where "
        "the scene is shown should it: a crop with a generated background keeps its own.",
        ["Part", "Correlation", "Share of the real range"],
        [
            [title(part), *(_number(value, digits=2) for value in figures.values())]
            for part, figures in parts.items()
        ],
    )


def _skin_tone(tone: dict[str, Any]) -> Table:
    return Table(
        "hiding",
        "Skin tone told",
        "How well the new skin's lightness tells the lighter half of the real faces from the "
        "darker. Disclosure is max(AUC, 1 - AUC); 0.5 tells nothing.",
        ["AUC", "Disclosure"],
        [[_number(tone["auc"], tone["auc_interval"]), _number(tone["disclosure"])]],
    )


def _jaw(jaw: dict[str, Any]) -> Table:
    return Table(
        "hiding",
        "Jaw gap",
        "The mean distance between dlib's points on the real jaw and the new, in eye distances.",
        ["Faces", "Median", "90th percentile"],
        [[str(jaw["faces"]), _number(jaw["median"]), _number(jaw["p90"])]],
    )


def clip_table(clips: dict[str, Any]) -> Table:
    rows = []
    for name, figures in clips.items():
        step, jaw, parts = figures["step"], figures["jaw"], figures["expression"]
        values = [step["median"], step["p99"], step["most"]]
        values += [jaw["median"], jaw["p90"], parts["lip_gap"]["correlation"]] if jaw else []
        cells = [_number(value, digits=2) for value in values]
        rows.append([name, str(step["heads"]), *cells, *[""] * (6 - len(cells))])
    steps = "Steps", "Median", "99th percentile", "Largest"
    return Table(
        "hiding",
        "Heads in clips",
        "A step is how many times as much a new head changes between two frames as the real one.",
        ["Clip", *steps, "Jaw gap, median", "90th percentile", "Lip gap, correlation"],
        rows,
    )


def _lineup(lineup: dict[str, Any]) -> Table:
    return Table(
        "lineup",
        "Line-up (a proxy for people)",
        f"No person took part: {lineup['model']} picks the probe's person from eight unprotected "
        f"photos. Chance is {lineup['chance']:.3f}, and it cannot answer 'no match'.",
        ["Probe", "Accuracy", "Trials"],
        [
            [title(key), _number(probe["accuracy"], probe["interval"]), str(probe["trials"])]
            for key, probe in lineup["probes"].items()
        ],
    )


def _gender(name: str, variants: dict[str, Any]) -> Iterator[Table]:
    yield Table(
        "gender",
        f"Gender read by {name}",
        "Disclosure is max(AUC, 1 - AUC); 0.5 tells nothing. 'Protected' is what a server returns, "
        "with the member chosen at random by the key.",
        ["Picture", "AUC", "Disclosure", "Equal error", "Faces"],
        [
            [
                title(key),
                _number(r["auc"], r["auc_interval"]),
                _number(r["disclosure"]),
                _number(r["equal_error"]),
                str(r["faces"]),
            ]
            for key, r in variants.items()
        ],
    )
    before, after = variants["unprotected"]["groups"], variants["protected"]["groups"]
    yield Table(
        "gender",
        f"Gender read by {name}, by group",
        "AUC; n/a where a group has only one gender.",
        ["Group", "Unprotected", "Protected"],
        [[group, _number(before[group]), _number(after[group])] for group in before],
        detail=True,
    )


def _age(age: dict[str, Any]) -> Table:
    keys = [key for key in age if key not in ("estimator", "faces")]
    return Table(
        "age",
        f"Age read by {age['estimator']}",
        f"In years, over {age['faces']} faces. Errors are against the age labels.",
        [title(key).capitalize() for key in keys],
        [[_number(age[key], digits=2) for key in keys]],
    )


def _attacks(attacks: dict[str, Any]) -> Table:
    inputs = {"gradients and colour of the picture": attacks["picture"]}
    inputs |= {f"embedding of {name}": result for name, result in attacks["embedding"].items()}
    return Table(
        "attacks",
        "Gender attacks",
        f"AUC of linear classifiers fitted to {attacks['picture']['retrained']['training_faces']} "
        "photos of other people. A deeper network or more photos may do better. An AUC far "
        "below 0.5 discloses as much as one far above.",
        ["Input", "No protection", "Trained on unprotected", "Retrained on protected"],
        [
            [name, *(_number(r["auc"], r["auc_interval"]) for r in results.values())]
            for name, results in inputs.items()
        ],
    )


def tabulate(figures: dict[str, Any]) -> list[Table]:
    tables = list(_coverage(figures["coverage"]))
    for name, scenarios in figures["matching"].items():
        tables += _matching(name, scenarios)
    tables += [_own_photo(name, groups) for name, groups in figures["own_photo"].items()]
    tables += _hiding(figures["hiding"], figures["run"]["mode"])
    if figures["skin_tone"]:
        tables.append(_skin_tone(figures["skin_tone"]))
    if figures["expression"]:
        tables.append(_expression(figures["expression"]))
    if figures["jaw"]:
        tables.append(_jaw(figures["jaw"]))
    tables.append(clip_table(figures["clips"]))
    if figures["lineup"]:
        tables.append(_lineup(figures["lineup"]))
    for name, variants in figures["gender"].items():
        tables += _gender(name, variants)
    if figures["age"]:
        tables.append(_age(figures["age"]))
    if figures["attacks"]:
        tables.append(_attacks(figures["attacks"]))
    skipped = list(figures["not_run"].items())
    tables.append(Table("not_run", "Not run", "", ["Measure", "Why"], skipped))
    return [table for table in tables if table.rows]
