"""One run of `sfumato protect`, with its progress bar, report and summary."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from rich import progress as bars

from sfumato.cli.terminal import plain_console
from sfumato.clients.files.output_folder import OutputFolder, Recipe
from sfumato.clients.files.protection import Protection
from sfumato.clients.files.run import Run, Task
from sfumato.clients.files.sources import Source, list_sources
from sfumato.clients.report import JsonLines, check_lines_path, frame_line
from sfumato.clients.text import counted, printable
from sfumato.pipeline.options import Mode, Options, Output


def protect_files(
    inputs: Sequence[Path],
    out: Path,
    options: Options,
    protection: Protection,
    *,
    report: Path | None,
    resume: bool,
    replace: bool,
    sound: bool,
    subject_from_folder: bool,
) -> bool:
    """Returns whether every file succeeded."""
    console = plain_console(stderr=True)
    tally: Counter[str] = Counter()
    with OutputFolder(out, _recipe(options, protection, sound)) as folder:
        listing = list_sources(inputs, folder.is_output)
        if subject_from_folder:
            listing.sources = [source.with_folder_as_subject() for source in listing.sources]
        paths = [source.path for source in listing.sources]
        check_lines_path("--report", report, paths)
        for old in () if replace else folder.guard_gallery(paths):
            note = f"The secret, tenant or bundle is not that of {old}, so its crops are made again"
            console.print(printable(note))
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
        with (
            closing(JsonLines(report or Path(os.devnull))) as reported,
            bar,
            closing(run.tasks(listing.sources)) as tasks,
        ):
            for task in tasks:
                faces, notes = _report(task, folder, reported)
                if task.error or not faces:
                    notes.append(task.error or _NO_FACE[options.output])
                for note in notes:
                    console.print(printable(f"{task.source.path}: {note}"))
                show(task.source, 1)
                tally.update(faces, files=1, failed=bool(task.error), resumed=task.resumed)
    if others := listing.passed_over:
        note = f"Passed over {counted(len(others), 'file')} of other kinds, such as {others[0]}"
        console.print(printable(note))
    plain_console().print(printable(_summary(tally, out)))
    if options.mode is Mode.PSEUDONYM and protection.gallery_id:
        plain_console().print(printable(f"Gallery id: {protection.gallery_id}"))
    return not tally["failed"]


def _recipe(options: Options, protection: Protection, sound: bool) -> Recipe:
    """Every option counts unless it is named here, so that a new one cannot be forgotten."""
    shaping = {
        name: each for name, each in vars(options).items() if name not in ("key", "gallery_id")
    }
    return Recipe(
        output=options.output,
        mode=options.mode,
        key=os.fsencode(options.key),
        gallery_id=protection.gallery_id,
        # Files are read and written by this version, whichever a server has.
        rest=repr((version("sfumato"), protection.fingerprint, shaping, sound)),
    )


def _report(task: Task, folder: OutputFolder, report: JsonLines) -> tuple[Counter[str], list[str]]:
    """Writes an input's lines. Returns its faces by status, and its warnings."""
    faces: Counter[str] = Counter()
    warnings: list[str] = []
    for line in [frame_line(0, error=task.error)] if task.error else folder.lines(task.source.path):
        report.write({"input": str(task.source.path), **line})
        faces.update(face["status"] for face in line["faces"])
        warnings += (f"warning: {text}" for text in line.get("warnings", ()))
    return faces, warnings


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
