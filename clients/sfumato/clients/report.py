"""The `--report` file: JSON Lines, a line for each image or video frame."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sfumato.clients.files.sources import MEDIA_SUFFIXES
from sfumato.media.errors import InputError

Line = dict[str, Any]


def frame_line(
    frame: int, faces: Iterable[Line] = (), file: str | None = None, error: str | None = None
) -> Line:
    """A line without its `input`."""
    return {"frame": frame, "file": file, "error": error, "faces": list(faces)}


def face_entry(face: Any, file: str | None) -> Line:
    """`face` is a client's or the pipeline's; they have the same fields."""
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
        raise InputError(f"--report {path} names an input or a picture; use a .jsonl file")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", buffering=1) as file:
        yield lambda name, line: print(json.dumps({"input": name, **line}), file=file)
