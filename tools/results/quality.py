"""The parts whose figures do not depend on the machine's speed. Each takes one core."""

from collections.abc import Callable, Iterator
from typing import Any

from tools.results.page import table
from tools.results.runs import ROOT, Runs

Report = dict[str, Any]
_ONE_CORE = {"OMP_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
_MOVING = (
    *("scenes/closeup-selfie-with-sound.mp4", "scenes/book.mkv"),
    *("scenes/path-hikers-passing.mp4", "walkers/doorway.mp4"),
)
_RELEASES = {"7f02eb7": ["identity"], "e530e94": ["identity", "pseudonym"]}
_BUNDLE = "runtime/sfumato/runtime/default"
_CASIA = "--matcher $MODELS/mobilefacenet-casia.onnx"
_BOTH = f"{_CASIA} --matcher dlib"
_MATCHERS = {"mobilefacenet-casia": "CASIA", "dlib": "dlib"}
_JUDGES = {
    "resnet50": ("microsoft/resnet-50", 160),
    "vit": ("google/vit-base-patch16-224", 224),
    "swin": ("microsoft/swin-tiny-patch4-window7-224", 224),
}


def _evaluate(runs: Runs, photos: str, flags: str, backend: str = "cpu") -> Report:
    out = str(len(runs.commands))
    usual = f"--detector $MODELS/yunet-n.onnx --no-jpeg --backend {backend} --threads 1"
    command = f"sfumato evaluate $DATA/{photos} {flags} {usual} --out $OUT/{out}"
    return runs.json(command, f"{out}/report.json", False, **_ONE_CORE)


def _tar(report: Report, scenario: str, matcher: str = "mobilefacenet-casia") -> str:
    found = report["matching"][matcher][scenario]
    return "{:.2f} ({:.2f}-{:.2f})".format(found["tar"]["0.001"], *found["tar_interval"]["0.001"])


def _matching(*rows: tuple[str, Report, str]) -> str:
    def cells(report: Report, scenario: str, matcher: str) -> list[str]:
        if not (found := report["matching"].get(matcher, {}).get(scenario)):
            return ["", "", ""]
        threshold = found["threshold"]["0.001"]
        return [f"{found['auc']:.3f}", _tar(report, scenario, matcher), f"{threshold:.2f}"]

    header = [cell for name in _MATCHERS.values() for cell in (f"{name}: AUC", "TAR", "Threshold")]
    return table(
        ["Comparison", *header],
        [
            [name, *(c for m in _MATCHERS for c in cells(report, key, m))]
            for name, report, key in rows
        ],
    )


def _hiding(*rows: tuple[str, Report, str]) -> str:
    def cells(report: Report, picture: str) -> list[str]:
        found = report["hiding"][picture]
        means = [found.get(name, {}).get("mean") for name in ("leak", "ssim", "yaw_error")]
        means.insert(1, found["leak"]["p95"])
        picked = (report["lineup"] or {"probes": {}})["probes"].get(picture, {}).get("accuracy")
        return ["" if value is None else f"{value:.2f}" for value in (*means, picked)]

    header = "Picture", "Leak", "Its 95th percentile", "SSIM", "Yaw error, degrees", "Line-up"
    return table(header, [[name, *cells(report, picture)] for name, report, picture in rows])


def _protected(report: Report) -> str:
    coverage = report["coverage"]
    protected = coverage["outcomes"].get("protected", 0)
    return f"{protected} of {coverage['photos']} photos were protected. The rest count as misses."


def matching(runs: Runs) -> Iterator[str]:
    usual = _evaluate(runs, "lfw-dev", _BOTH)
    yield _protected(usual)
    yield _matching(
        ("Unprotected", usual, "unprotected"),
        ("Protected with unprotected (XDR)", usual, "xdr"),
        ("Protected with protected, different looks (ADR)", usual, "adr"),
        ("XDR on `openvino`", _evaluate(runs, "lfw-dev", _CASIA, "openvino"), "xdr"),
    )
    yield _hiding(("Protected", usual, "protected"), ("A stranger", usual, "stranger"))


def effort(runs: Runs) -> Iterator[str]:
    high = _evaluate(runs, "lfw-dev", f"{_BOTH} --effort high --limit 400")
    yield _matching(
        ("Unprotected", high, "unprotected"), ("XDR", high, "xdr"), ("ADR", high, "adr")
    )
    yield _hiding(("Protected", high, "protected"))


def portraits(runs: Runs) -> Iterator[str]:
    report = _evaluate(runs, "london", f"{_BOTH} --lineup --classifier dlib")
    yield _matching(("XDR", report, "xdr"), ("ADR", report, "adr"))
    pictures = {"Protected": "protected", "The virtual face alone": "virtual"}
    pictures |= {"A mirror image": "mirrored", "A stranger": "stranger"}
    yield _hiding(*((name, report, picture) for name, picture in pictures.items()))
    told = {"Gender, by dlib": report["gender"]["dlib"]["protected"]}
    told["Skin tone, by lightness"] = report["skin_tone"]
    yield table(
        ["Told from a crop", "AUC", "Either way round"],
        [[name, f"{r['auc']:.2f}", f"{r['disclosure']:.2f}"] for name, r in told.items()],
    )


def groups(runs: Runs) -> Iterator[str]:
    report = _evaluate(runs, "fairface-dev", f"{_BOTH} --margin 0.25")
    scores = [report["own_photo"][matcher] for matcher in _MATCHERS]
    yield table(
        ["Group", "Faces", "CASIA: cosine", "dlib: negative distance"],
        [
            [
                name.removeprefix("race: ").title(),
                row["faces"],
                *("{mean:.3f} ± {standard_error:.3f}".format(**each[name]) for each in scores),
            ]
            for name, row in scores[0].items()
            if name == "all" or name.startswith("race: ")
        ],
    )


def frames(runs: Runs) -> Iterator[str]:
    flags = f"{_CASIA} --output frame"
    pseudonyms = f"{flags} --expression --limit 300 --mode pseudonym --cover"
    reports = {
        "400 of `lfw-dev`": _evaluate(runs, "lfw-dev", f"{flags} --expression --limit 400"),
        "`london`": _evaluate(runs, "london", f"{flags} --expression"),
        "`london`, dim and tinted": _evaluate(runs, "london", f"{flags} --lighting dim"),
        "Pseudonyms of 300, cover `head`": _evaluate(runs, "lfw-dev", f"{pseudonyms} head"),
        "Pseudonyms of 300, cover `face`": _evaluate(runs, "lfw-dev", f"{pseudonyms} face"),
    }
    rows = []
    for name, report in reports.items():
        skin, leak = (report["hiding"]["protected"][key] for key in ("skin", "leak"))
        parts, jaw = (report["expression"] or {}).values(), report["jaw"]
        following = ["{correlation:.2f}, {range_share:.2f}".format(**part) for part in parts]
        figures = "{median:.1f}, {p95:.1f}".format(**skin), f"{leak['mean']:.2f}"
        gap = "{median:.3f}, {p90:.3f}".format(**jaw) if jaw else ""
        rows.append([name, *figures, _tar(report, "xdr"), gap, *(following or [""] * 3)])
    header = "Photos", "Skin", "Leak", "XDR TAR on CASIA", "Jaw gap"
    yield table([*header, "Lip gap", "Smile", "Eye opening"], rows)
    clips = " ".join(f"$DATA/{clip}" for clip in _MOVING)
    yield runs.text(f"python -m sfumato.benchmarks.quality.expression {clips} --threads 1").strip()


def visits(runs: Runs) -> Iterator[str]:
    report = _evaluate(runs, "lfw-dev", f"{_CASIA} --visits --limit 300")
    crops = {
        "A single frame's": "xdr_single_frame",
        "The visit's": "xdr_visit",
        "The photo's": "xdr",
    }
    yield table(["Crop", "XDR TAR on CASIA"], [[k, _tar(report, v)] for k, v in crops.items()])


def pseudonyms(runs: Runs) -> Iterator[str]:
    report = _evaluate(runs, "lfw-dev", f"{_BOTH} --mode pseudonym")
    moved = _evaluate(runs, "lfw-dev", f"{_CASIA} --mode pseudonym --rekey --limit 100")
    yield _matching(
        ("Under one key", report, "adr"),
        ("With real photos", report, "xdr"),
        ("Across two keys", report, "across_keys"),
        ("Moved from another key, with new pseudonyms (100 photos)", moved, "rekeyed"),
    )
    yield _hiding(("Pseudonym", report, "protected"))


def galleries(runs: Runs) -> Iterator[str]:
    rows = []
    for release, modes in _RELEASES.items():
        folder = f"$OUT/{release}"
        runs.text(f"git archive -o {folder}.tar --prefix {release}/ {release}:{_BUNDLE}")
        runs.text(f"tar -xf {folder}.tar -C $OUT")
        for mode in modes:
            flags = f"{_BOTH} --mode {mode} --gallery-bundle {folder} --limit 400"
            report = _evaluate(runs, "lfw-dev", flags)
            probes = "adr_enrolled", "across_bundles"
            rates = [_tar(report, scenario, m) for m in _MATCHERS for scenario in probes]
            rows.append([f"{release}, `{mode}`", *rates])
    header = [cell for name in _MATCHERS.values() for cell in (f"{name}: its own", "Today's")]
    yield table(["Gallery", *header], rows)


def pseudonym_attacks(runs: Runs) -> Iterator[str]:
    flags = "$DATA/lfw-dev --known $DATA/lfw-train --threads 1"
    printed = runs.text(f"python -m sfumato.benchmarks.quality.pseudonyms {flags}", **_ONE_CORE)
    people, *attacks = printed.splitlines()
    yield f"{people}."
    yield table(["Share of the gallery", ""], [line.capitalize().split(": ") for line in attacks])


def deface(runs: Runs) -> str:
    """Its program, installed as for the comparison of speed."""
    runs.text("python benchmarks/peers/environments.py deface")
    return "build/peers/deface/bin/deface"


def detection(runs: Runs) -> Iterator[str]:
    photos = "--labelled $DATA/wider-dev --no-faces $DATA/no-faces --portraits $DATA/lfw-dev"
    photos += " --reference $MODELS/yunet-n.onnx"
    flags = f"{photos} {_CASIA} --deface {deface(runs)} --threads 1"
    yield runs.text(f"python -m sfumato.benchmarks.recall {flags}", **_ONE_CORE).strip()


def tracking(runs: Runs) -> Iterator[str]:
    scenes = "corridor-walk-to-camera.mp4", "book.mkv", "thanks.mkv"
    clips = " ".join(["$DATA/walkers/doorway.mp4", *(f"$DATA/scenes/{name}" for name in scenes)])
    photos = "--portraits $DATA/london --labelled $DATA/wider-dev --no-faces $DATA/no-faces"
    flags = f"{clips} {_CASIA} --strangers $DATA/lfw-dev {photos} --threads 1"
    yield runs.text(f"python -m sfumato.benchmarks.tracking {flags}", **_ONE_CORE).strip()


def _classifiers(runs: Runs, *names: str) -> str:
    """Each is fitted once, and then kept."""
    flags = ["--classifier dlib"]
    for name in names:
        (model, size), path = _JUDGES[name], f"build/classifiers/{name}.onnx"
        fit = f"{model} $DATA/lfw-train {path} --size {size} --limit 400"
        command = f"python -m sfumato.evaluation.make_judge {fit}"
        if not (ROOT / path).exists():
            runs.text(command, **_ONE_CORE)
        elif command not in runs.commands:
            runs.commands.append(command)
        flags.append(f"--classifier {path}")
    return " ".join(flags)


def _gender_table(*rows: tuple[str, Report, bool]) -> str:
    def cells(report: Report, protected: bool) -> list[str]:
        picture = "protected" if protected else "unprotected"
        areas = [found[picture]["auc"] for found in report["gender"].values()]
        marks = ["**" * (protected and not 0.35 <= round(area, 2) <= 0.65) for area in areas]
        shown = [f"{mark}{area:.2f}{mark}" for mark, area in zip(marks, areas, strict=True)]
        return [*shown, _tar(report, "xdr" if protected else "unprotected")]

    header = "Photos", "dlib", "ResNet-50", "ViT", "Swin", "TAR on CASIA"
    return table(header, [[name, *cells(report, protected)] for name, report, protected in rows])


def _attack_table(**reports: Report) -> str:
    rows = []
    for name, report in reports.items():
        (embedding,) = report["attacks"]["embedding"].values()
        for source, found in ("picture", report["attacks"]["picture"]), ("embedding", embedding):
            rows.append([f"`{name}`", source, *(f"{each['auc']:.2f}" for each in found.values())])
    header = "Photos", "Gender AUC, from the", "No protection", "Protected", "Protected, retrained"
    return table(header, rows)


def _attacked(runs: Runs, photos: str, mode: str) -> Report:
    attack = "--attack-data $DATA/lfw-train --limit 400"
    flags = f"--mode {mode} {_CASIA} {_classifiers(runs, *_JUDGES)} --no-members {attack}"
    return _evaluate(runs, photos, flags)


def gender(runs: Runs) -> Iterator[str]:
    reports = {photos: _attacked(runs, photos, "gender") for photos in ("lfw-dev", "london")}
    yield _gender_table(
        *(
            (f"`{photos}`, {'protected' if protected else 'unprotected'}", report, protected)
            for photos, report in reports.items()
            for protected in (False, True)
        )
    )
    yield _attack_table(**reports)
    members = _evaluate(runs, "london", f"--mode gender {_classifiers(runs, 'resnet50')}")
    pictures = {"Unprotected": "unprotected", "The member that the key chose": "protected"}
    pictures |= {"The best of five, which needs the true label": "best_member"}
    pictures |= {"The mean of all five scores": "mean_of_members"}
    yield table(
        ["Equal error on `london`", "dlib", "ResNet-50"],
        [
            [name, *(f"{found[key]['equal_error']:.2f}" for found in members["gender"].values())]
            for name, key in pictures.items()
        ],
    )


def schemes(runs: Runs) -> Iterator[str]:
    photos = " ".join(f"--data $DATA/{own}" for own in ("lfw-train", "congress", "fairface-train"))
    command = f"python -m sfumato.benchmarks.quality.schemes {photos} --test $DATA/fairface-dev"
    yield runs.text(command, **_ONE_CORE).strip()


def both(runs: Runs) -> Iterator[str]:
    report = _attacked(runs, "london", "both")
    yield _gender_table(("`london`, protected", report, True))
    yield _attack_table(london=report)


# The longest first, so that the cores finish together.
PARTS: dict[str, Callable[[Runs], Iterator[str]]] = {
    part.__name__.replace("_", "-"): part
    for part in (
        *(gender, effort, detection, galleries, pseudonyms, matching, frames, tracking),
        *(schemes, both, portraits, visits, groups, pseudonym_attacks),
    )
}
