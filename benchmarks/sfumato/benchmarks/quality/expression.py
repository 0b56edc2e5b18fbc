"""How closely the largest new face in a clip follows the real one's lips and eyes."""

import sys
from pathlib import Path

import numpy as np
import typer

from sfumato.evaluation.expression import PARTS, following, open_judge
from sfumato.evaluation.views import View
from sfumato.media.video import read_video
from sfumato.pipeline import Engine, InputError, Job, Options, Output, Status, Stream
from sfumato.pipeline.results import unwrap


def readings(engine: Engine, clip: Path) -> np.ndarray:
    """2 x N x 3: the real face and the new one, in each frame that has both."""
    judge, stream, options = open_judge(), Stream("clip"), Options(output=Output.FRAME, key="k")
    pairs = []
    for frame in read_video(clip):
        job = Job(frame.image, options, stream, timestamp_s=frame.shown.time_s)
        result = unwrap(*engine.process([job]))
        largest = max(result.faces, key=lambda face: face.box[3], default=None)
        if largest is None or largest.status is not Status.PROTECTED or result.frame is None:
            continue
        found = [(image, engine.detect(image)) for image in (frame.image, result.frame)]
        if all(faces for _, faces in found):
            pairs.append(
                [judge.read(View(i, max(f, key=lambda one: one.box[3]))) for i, f in found]
            )
    return np.reshape(pairs, (-1, 2, len(PARTS))).swapaxes(0, 1)


def main(clip: Path, bundle: str | None = None) -> None:
    try:
        with Engine(bundle) as engine:
            real, new = readings(engine, clip)
    except InputError as error:
        sys.exit(f"{clip}: {error}")
    print(f"{len(real)} frames\n\n| Part | Correlation | Share of the real range |\n|---|---|---|")
    for part, figures in following(real, new).items():
        print(f"| {part} | {figures['correlation']:.2f} | {figures['range_share']:.2f} |")


if __name__ == "__main__":
    typer.run(main)
