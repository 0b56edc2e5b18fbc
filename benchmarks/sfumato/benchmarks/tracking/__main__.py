"""python -m sfumato.benchmarks.tracking CLIP... --matcher FILE --strangers DIR [...]"""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer

from sfumato.benchmarks.recall import cases
from sfumato.benchmarks.recall.cases import Case, Label
from sfumato.benchmarks.tracking.clips import drifting, filmed, in_turn
from sfumato.benchmarks.tracking.scoring import CLEAR_PX, LineUp, play
from sfumato.evaluation.onnx_models import FaceModel
from sfumato.media.codec import decode_image
from sfumato.pipeline import Engine, Output

Rows = Iterator[tuple[str, object]]
_STRANGERS, _IN_TURN, _ROLLED_SCENES, _THINGS = 200, 20, 16, 25
_SIZE, _PORTRAIT_SIZE = (640, 480), (200, 200)


def _share(verdicts: Sequence[bool]) -> str:
    return f"{sum(verdicts) / max(len(verdicts), 1):.1%} of {len(verdicts)}"


def of_footage(engine: Engine, line_up: LineUp, clip: Path, rate: float) -> Rows:
    labelled, name = clip.with_suffix(".csv").exists(), f"`{clip.stem}`"
    record = play(engine, [filmed(clip, rate)], Output.FRAME if labelled else Output.CROPS)
    if not labelled:
        yield f"{name}: looks; visits", f"{len(record.tracks)}; {len(record.visits)}"
        return
    heads = list(chain(*record.heads.values()))
    yield f"{name}: labelled faces hidden", _share(record.hidden)
    yield f"{name}: frames altered away from any face", _share(record.altered)
    yield f"{name}: away from any labelled or sure face", _share(record.altered_by_doubt)
    yield f"{name}: labelled people; visits", f"{len(record.best)}; {len(record.visits)}"
    yield f"{name}: people whom a visit names", line_up.named(record)
    yield f"{name}: faces of {CLEAR_PX} px and more with a head", _share(heads)
    yield f"{name}: their changes between head and mask", record.changes


def of_queue(engine: Engine, line_up: LineUp, folder: Path, rate: float) -> Rows:
    images = [cv2.resize(image, _PORTRAIT_SIZE) for image in _one_each(folder, _IN_TURN)]
    people = [Case(image, [Label(tuple(engine.detect(image)[0].box))]) for image in images]
    record, name = play(engine, [in_turn(people, rate, 1)], Output.CROPS), f"{len(people)} in turn"
    yield f"{name}: visits; people named", f"{len(record.visits)}; {line_up.named(record)}"
    yield f"{name}: tracks on two people", sum(len(own) > 1 for own in record.owners.values())


def of_things(engine: Engine, things: Sequence[Case], rate: float) -> Rows:
    chosen = [Case(cv2.resize(c.image, _SIZE)) for c in things[:: -(-len(things) // _THINGS)]]
    record = play(engine, (drifting(case, rate, 2) for case in chosen), Output.CROPS)
    yield "No faces: frames with a mark", _share(record.marked)
    yield "No faces: visits", len(record.visits)


def of_rolled(engine: Engine, paster: cases.Paster, rate: float) -> Rows:
    scenes = paster.scenes(_ROLLED_SCENES, _SIZE, (3, 2), (36, 110), 180, True)
    record = play(engine, (drifting(case, rate, 0.6) for case in scenes), Output.FRAME)
    yield "Rolled faces that come through", _share([not hidden for hidden in record.hidden])


def _one_each(folder: Path, count: int) -> list[np.ndarray]:
    paths = list({path.parent: path for path in cases.photos(folder)}.values())[:count]
    return [decode_image(path.read_bytes()) for path in paths]


def _folder(about: str) -> typer.models.OptionInfo:
    return typer.Option(exists=True, file_okay=False, help=about)


def main(
    clips: Annotated[list[Path], typer.Argument(exists=True, help="With labels in NAME.csv.")],
    matcher: Annotated[str, typer.Option(help="An ONNX face matcher.")],
    strangers: Annotated[Path, _folder("A folder for each person.")],
    portraits: Annotated[Path | None, _folder("The same, of people to stand in turn.")] = None,
    no_faces: Annotated[Path | None, _folder("Photos with no face.")] = None,
    labelled: Annotated[Path | None, _folder("Photos with a faces.csv, to roll.")] = None,
    rate: Annotated[list[float] | None, typer.Option(min=1, help="Default: 5 and 30.")] = None,
    bundle: str | None = None,
    threads: int | None = None,
) -> None:
    """Measure tracks, visits and masks in clips, at each rate in frames a second."""
    if labelled and not no_faces:
        raise typer.BadParameter("--labelled needs --no-faces, to paste its faces on")
    rates, table = rate or [5, 30], dict[str, list[str]]()
    things = (
        [Case(decode_image(p.read_bytes())) for p in cases.photos(no_faces)] if no_faces else []
    )
    with Engine(bundle, threads=threads, lazy=True) as engine:
        line_up = LineUp(engine, FaceModel(matcher, threads), _one_each(strangers, _STRANGERS))
        for each in rates:
            parts = [of_footage(engine, line_up, clip, each) for clip in clips]
            if portraits:
                parts.append(of_queue(engine, line_up, portraits, each))
            if labelled:
                parts.append(
                    of_rolled(engine, cases.Paster(cases.labelled(labelled), things), each)
                )
            if things:
                parts.append(of_things(engine, things, each))
            for row, figure in chain(*parts):
                table.setdefault(row, []).append(str(figure))
    print("| Measure |", *(f"{each:g} frames/s |" for each in rates))
    print("|---" * (len(rates) + 1) + "|")
    for row, figures in table.items():
        print(f"| {row} | {' | '.join(figures)} |")


if __name__ == "__main__":
    typer.run(main)
