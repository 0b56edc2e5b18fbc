"""The `--report` file: JSON Lines, a line for each image or video frame."""

import json
import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sfumato.clients.files.sources import MEDIA_SUFFIXES
from sfumato.media.errors import InputError

Line = dict[str, Any]
# By file. Writers share files, and each must see where the last line ended.
_LOCKS: dict[str, threading.Lock] = {}


def frame_line(
    frame: int,
    faces: Iterable[Line] = (),
    file: str | None = None,
    error: str | None = None,
    gallery_id: str | None = None,
) -> Line:
    """A line without its `input`."""
    return {
        "frame": frame,
        "file": file,
        "error": error,
        "gallery_id": gallery_id or None,
        "faces": list(faces),
    }


def face_entry(face: Any, file: str | None) -> Line:
    """`face` is a client's or the pipeline's; they have the same fields."""
    return {
        "box": list(map(int, face.box)),
        "status": face.status,
        "reason": face.reason,
        "track": face.track,
        "quality": round(face.quality, 3),
        "file": file,
    }


def check_lines_path(flag: str, path: Path | None, inputs: Iterable[Path]) -> None:
    # `--report *.jpg` makes the first photo the report, so it is not among the inputs.
    if path is not None and (
        path.suffix.lower() in MEDIA_SUFFIXES
        or any(
            path == file or (path.exists() and file.exists() and path.samefile(file))
            for file in inputs
        )
    ):
        raise InputError(f"{flag} {path} names an input or a picture; use a .jsonl file of its own")


class JsonLines:
    """Each line goes out at once and in one piece, so several writers can append to a file.

    A line that does not fit on the disk raises `OSError`, and leaves no part of itself behind.
    """

    def __init__(self, path: Path, *, append: bool = False) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._is_file = not path.exists() or path.is_file()
        self._file = path.open("a+b" if append and self._is_file else "wb", buffering=0)
        self._lock = _LOCKS.setdefault(os.path.realpath(path), threading.Lock())
        with self._lock:
            if append and self._is_file and self._file.seek(0, os.SEEK_END):
                self._file.seek(-1, os.SEEK_END)
                if self._file.read(1) != b"\n":  # a power cut tore the last line
                    self._file.write(b"\n")

    def write(self, line: Line, *, durable: bool = False) -> None:
        data, written = f"{json.dumps(line)}\n".encode(), 0
        with self._lock:
            try:
                while written < len(data):
                    written += self._file.write(data[written:])
            except OSError as error:
                if written and self._is_file:
                    self._file.truncate(self._file.seek(-written, os.SEEK_CUR))
                raise OSError(error.errno, error.strerror, self._file.name) from None
        if durable and self._is_file:
            os.fsync(self._file)

    def close(self) -> None:
        self._file.close()
