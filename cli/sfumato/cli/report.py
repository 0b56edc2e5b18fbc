"""The `--report` file: JSON Lines, a line for each image or video frame."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sfumato.cli.errors import CommandError
from sfumato.cli.files.sources import MEDIA_SUFFIXES

if TYPE_CHECKING:
    from sfumato import clients
    from sfumato.pipeline import results

Line = dict[str, Any]


def frame_line(
    frame: int, faces: Iterable[Line] = (), file: str | None = None, error: str | None = None
) -> Line:
    """A line without its `input`."""
    return {"frame": frame, "file": file, "error": error, "faces": list(faces)}


def face_entry(face: "results.Face | clients.Face", file: str | None) -> Line:
    return {
        "box": list(map(int, face.box)),
        "status": face.status,
        "reason": face.reason,
        "track": face.track,
        "file": file,
    }


@contextmanager
def open_report(path: Path | None, inputs: Iterable[Path]) -> Iterator[Callable[[str, Line], None]]:
    """Gives a function that writes one line for a named input, at once."""
    if path is None:
        yield lambda name, line: None
        return
    # `--report *.jpg` makes the first photo the report, so it is not among the inputs.
    is_input = path.exists() and any(file.exists() and path.samefile(file) for file in inputs)
    if is_input or path.suffix.lower() in MEDIA_SUFFIXES:
        raise CommandError(f"--report {path} names an input or a picture; use a .jsonl file")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", buffering=1) as file:
        yield lambda name, line: print(json.dumps({"input": name, **line}), file=file)
