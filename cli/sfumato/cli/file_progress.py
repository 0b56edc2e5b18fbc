"""One run of `sfumato protect`, with its progress bar, report and summary."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from rich import progress as bars

from sfumato.cli.terminal import counted, plain_console, printable
from sfumato.clients.files.output_folder import OutputFolder, recipe
from sfumato.clients.files.protection import Protection
from sfumato.clients.files.run import Run
from sfumato.clients.files.sources import Source, list_sources
from sfumato.clients.report import JsonLines, check_lines_path, frame_line
from sfumato.pipeline.options import Options, Output


def protect_files(
    inputs: Sequence[Path],
    out: Path,
    options: Options,
    protection: Protection,
    *,
    report: Path | None,
    resume: bool,
    sound: bool,
    subject_from_folder: bool,
) -> bool:
    """Returns whether every file succeeded."""
    settings = recipe(protection.models, options) + " with sound" * sound
    console = plain_console(stderr=True)
    tally: Counter[str] = Counter()
    with OutputFolder(out, options.output, settings, os.fsencode(options.key)) as folder:
        listing = list_sources(inputs, folder.is_output)
        if subject_from_folder:
            listing.sources = [source.with_folder_as_subject() for source in listing.sources]
        bar = bars.Progress(
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
            bars.TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            disable=not console.is_terminal,
            refresh_per_second=4,
        )
        row = bar.add_task("", total=len(listing.sources))

        def show(source: Source, share: float) -> None:
            bar.update(
                row, completed=tally["files"] + share, description=printable(source.path.name)
            )

        run = Run(protection, folder, options.output, resume, sound, show)
        check_lines_path("--report", report, (source.path for source in listing.sources))
        with (
            closing(JsonLines(report or Path(os.devnull))) as reported,
            bar,
            closing(run.tasks(listing.sources)) as tasks,
        ):
            for task in tasks:
                lines = (
                    task.finished.placed() if task.finished else [frame_line(0, error=task.error)]
                )
                for line in lines:
                    reported.write({"input": str(task.source.path), **line})
                statuses = [face["status"] for line in lines for face in line["faces"]]
                notes = [f"warning: {text}" for text in lines[0].get("warnings", ())]
                if task.error or not statuses:
                    notes.append(task.error or _NO_FACE[options.output])
                for note in notes:
                    console.print(printable(f"{task.source.path}: {note}"))
                show(task.source, 1)
                tally.update(statuses, files=1, failed=bool(task.error), resumed=task.resumed)
    if others := listing.passed_over:
        note = f"Passed over {counted(len(others), 'file')} of other kinds, such as {others[0]}"
        console.print(printable(note))
    plain_console().print(printable(_summary(tally, out)))
    return not tally["failed"]


_NO_FACE = {
    Output.CROPS: "no face found",
    Output.FRAME: "no face found, so nothing in the output is hidden",
}


def _summary(tally: Counter[str], out: Path) -> str:
    files = counted(tally["files"] - tally["failed"], "file")
    earlier = f" ({tally['resumed']:,} kept from an earlier run)" if tally["resumed"] else ""
    failed = f", {tally['failed']:,} failed" if tally["failed"] else ""
    faces = f"{counted(tally['protected'], 'face')} protected, {tally['masked']:,} masked"
    return f"{files} done{earlier}{failed}: {faces}. Output: {out}"
