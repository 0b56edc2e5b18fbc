"""How closely the new heads in a clip follow the real ones: `sfumato evaluate --clip`, alone."""

import sys
from pathlib import Path

import typer

from sfumato.evaluation.clips import judge_clip
from sfumato.evaluation.expression import open_judge
from sfumato.evaluation.tables import clip_table
from sfumato.pipeline import Engine, InputError, Options


def main(clips: list[Path], bundle: str | None = None, threads: int | None = None) -> None:
    try:
        with Engine(bundle, threads=threads) as engine:
            judge, options = open_judge(), Options(key="k")
            table = clip_table(
                {clip.name: judge_clip(engine, clip, options, judge) for clip in clips}
            )
    except InputError as error:
        sys.exit(str(error))
    for row in (table.header, ["---"] * len(table.header), *table.rows):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    typer.run(main)
