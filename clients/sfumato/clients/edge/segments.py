"""A recording in segments, and the removal of old ones."""

import math
import os
import re
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from sfumato.clients.edge.backlog import Shot
from sfumato.clients.edge.plan import Recording
from sfumato.clients.edge.storage import free_name
from sfumato.clients.text import file_stamp
from sfumato.media.live import LiveWriter

_SYNC_EVERY_S = 1.0


class Segments:
    """Starts a file at each multiple of the segment length on the clock.

    Matroska needs no ending to play, and the file is forced to the disk every second.
    """

    def __init__(self, name: str, recording: Recording) -> None:
        self._name, self._recording = name, recording
        self._open = ExitStack()
        self._period: float | None = None
        self._shape: tuple[int, ...] = ()
        self._sync_at = 0.0

    def write(self, image_rgb: np.ndarray, shot: Shot) -> str:
        period = shot.captured_at // self._recording.segment_s
        if period != self._period or image_rgb.shape != self._shape:
            self.close()
            self._begin(shot)
            self._period, self._shape = period, image_rgb.shape
        self._writer.write(image_rgb, replace(shot.shown, start=shot.shown.start - self._start))
        if time.monotonic() >= self._sync_at:
            self._sync_at = time.monotonic() + _SYNC_EVERY_S
            os.fsync(self._file)
        return str(self._path)

    def close(self) -> None:
        self._open.close()

    def _begin(self, shot: Shot) -> None:
        stem = f"{self._name}-{file_stamp(shot.captured_at)}Z"
        self._path = free_name(self._recording.folder, stem, ".mkv")
        self._file = self._open.enter_context(self._path.open("xb"))
        self._open.callback(_settle, self._path, self._file.fileno())
        self._writer = self._open.enter_context(LiveWriter(str(self._path)))
        self._start, self._sync_at = shot.shown.start, 0.0


def _settle(path: Path, descriptor: int) -> None:
    """A full disk must not leave an empty file behind at each attempt."""
    if os.fstat(descriptor).st_size:
        os.fsync(descriptor)
    else:
        path.unlink(missing_ok=True)


def remove_old(name: str, recording: Recording) -> None:
    """Touches only this camera's segments. The space limit spares the newest."""
    pattern = re.compile(re.escape(name) + r"-\d{8}T\d{6}Z(_\d+)?\.mkv")
    segments = []
    for path in recording.folder.glob("*.mkv"):
        with suppress(FileNotFoundError):
            if pattern.fullmatch(path.name):
                status = path.stat()
                segments.append((status.st_mtime, status.st_size, path))
    total_bytes, oldest = 0, time.time() - (recording.keep_s or math.inf)
    for rank, (written_at, size, path) in enumerate(sorted(segments, reverse=True)):
        total_bytes += size
        if written_at < oldest or (rank and total_bytes > (recording.keep_bytes or math.inf)):
            path.unlink(missing_ok=True)
