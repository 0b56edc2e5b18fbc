"""python -m sfumato.benchmarks.recall --labelled DIR --no-faces DIR [--deface PROGRAM]"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from sfumato.benchmarks.recall import cases, scoring, tools
from sfumato.benchmarks.recall.cases import Case
from sfumato.benchmarks.recall.matching import of_portraits
from sfumato.benchmarks.recall.reference import compare
from sfumato.evaluation.onnx_models import FaceModel, YuNet
from sfumato.media.codec import decode_image
from sfumato.pipeline import Engine

Column = dict[str, Sequence[bool]]
Tool = Callable[[Sequence[Case]], Iterator[tools.Answer]]


def measure(
    named: Mapping[str, Tool],
    labelled: Path,
    no_faces: Path,
    scenes: int,
    reference: YuNet | None = None,
) -> dict[str, Column]:
    """Each tool's verdicts, by the row of the table."""
    photos = cases.labelled(labelled)
    empty = [Case(decode_image(path.read_bytes())) for path in cases.photos(no_faces)]
    paster = cases.Paster(photos, empty)
    if reference:
        photos = [cases.with_unlabelled(photo, reference) for photo in photos]
    paste = paster.scenes
    rolled = partial(paste, scenes, (640, 480), (3, 2), (36, 110), 180)
    small = [
        *paste(max(1, scenes // 25), (3840, 2160), (6, 4), (28, 28), 15, True),
        *paste(1, (8000, 6000), (8, 6), (36, 36), 15, False),
    ]
    parts = [
        (scoring.of_photo, photos),
        (scoring.of_empty, empty),
        (scoring.of_rolled, [*rolled(False), *rolled(True)]),
        (scoring.of_small, small),
        (
            scoring.of_cut,
            [c for share in (1 / 3, 1 / 2, 2 / 3) for c in paster.cut(2 * scenes, share)],
        ),
    ]
    columns: dict[str, Column] = {name: {} for name in named}
    for name, tool in named.items():
        for judge, own in parts:
            pairs = zip(own, tool(own), strict=True)
            columns[name] |= scoring.tally(verdict for pair in pairs for verdict in judge(*pair))
    return columns


def table(columns: Mapping[str, Column]) -> Iterator[str]:
    """In Markdown."""
    yield " | ".join(["| Measure", "Of", *columns]) + " |"
    yield "|---" * (len(columns) + 2) + "|"
    for row, verdicts in next(iter(columns.values())).items():
        shares = (
            f"{sum(column[row]) / len(verdicts):.1%}" if row in column else ""
            for column in columns.values()
        )
        yield " | ".join([f"| {' '.join(row.split())}", str(len(verdicts)), *shares]) + " |"


def _folder(about: str) -> typer.models.OptionInfo:
    return typer.Option(exists=True, file_okay=False, help=about)


def main(
    inputs: Annotated[list[Path] | None, typer.Argument(help="Footage, for --reference.")] = None,
    labelled: Annotated[Path | None, _folder("Photos with a faces.csv.")] = None,
    no_faces: Annotated[Path | None, _folder("Photos with no face.")] = None,
    portraits: Annotated[Path | None, _folder("A folder for each person, for --matcher.")] = None,
    matcher: Annotated[str | None, typer.Option(help="An ONNX face matcher.")] = None,
    deface: Annotated[Path | None, typer.Option(exists=True, help="deface's program.")] = None,
    scenes: Annotated[int, typer.Option(min=1, help="Scenes of six rolled faces.")] = 50,
    reference: Annotated[
        Path | None, typer.Option(help="A YuNet ONNX file, for faces with no label.")
    ] = None,
    bundle: str | None = None,
    smallest_face: int | None = None,
    threads: int | None = None,
) -> None:
    """Measure which faces are hidden, and what else is altered."""
    if (matcher is None) != (portraits is None):
        raise typer.BadParameter("--matcher and --portraits go together")
    with Engine(bundle, threads=threads, smallest_face=smallest_face) as engine:
        detector = YuNet(reference, threads, side=16384) if reference else None
        if detector and inputs:
            lines = compare(engine, detector, inputs)
        elif labelled and no_faces:
            model = FaceModel(matcher, threads) if matcher else None
            named: dict[str, Tool] = {"Sfumato": partial(tools.sfumato, engine)}
            if deface:
                named["deface"] = partial(tools.deface, deface)
            columns = measure(named, labelled, no_faces, scenes, detector)
            if model and portraits:
                columns["Sfumato"] |= scoring.tally(
                    of_portraits(engine, model, portraits, 3 * scenes)
                )
            lines = table(columns)
        else:
            raise typer.BadParameter("give --labelled and --no-faces, or --reference and footage")
        for line in lines:
            print(line)


if __name__ == "__main__":
    typer.run(main)
