"""Keeping what a server sent back. Source frames never reach this module."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sfumato.clients import Answer, Image
from sfumato.clients.files.sources import MEDIA_SUFFIXES
from sfumato.clients.report import Line, face_entry, frame_line
from sfumato.media.errors import InputError
from sfumato.media.video import WRITTEN_SUFFIXES, Presentation, VideoWriter


class Recorder:
    """Writes to a video, to a folder of JPEGs, or, without `out`, nowhere."""

    def __init__(self, out: Path | None, writer: VideoWriter | None) -> None:
        self._out, self._writer = out, writer
        # Restarts and other cameras may share the folder.
        self._run = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(2).hex()}"

    def keep(self, answer: Answer, shown: Presentation) -> Line:
        index, result = answer.frame_id, answer.result
        if result is None:
            return frame_line(index, error=f"{answer.status}: {answer.error}")
        if self._writer and result.frame:
            self._writer.write(result.frame.to_array(), shown)
            file: str | None = str(self._out)
        else:
            file = self._save(result.frame, f"{index:06}")
        faces = (
            face_entry(face, self._save(face.crop, f"{index:06}-{number}"))
            for number, face in enumerate(result.faces)
        )
        return frame_line(index, faces, file)

    def _save(self, image: Image | None, name: str) -> str | None:
        if self._out is None or image is None:
            return None
        target, unfinished = self._out / f"{self._run}-{name}.jpg", self._out / f".{self._run}"
        unfinished.write_bytes(image.data)
        return str(unfinished.replace(target))


@contextmanager
def open_recorder(out: Path | None, output: str) -> Iterator[Recorder]:
    with ExitStack() as stack:
        writer = None
        if out and out.suffix.lower() in MEDIA_SUFFIXES:
            if out.suffix.lower() not in WRITTEN_SUFFIXES:
                raise InputError(f"--out must be a folder or end in {', '.join(WRITTEN_SUFFIXES)}")
            if output != "frame":
                raise InputError("a video needs --output frame; crops go into a folder")
            if os.path.lexists(out):
                raise InputError(f"{out} already exists")
            out.parent.mkdir(parents=True, exist_ok=True)
            writer = stack.enter_context(VideoWriter(out))
        elif out:
            out.mkdir(parents=True, exist_ok=True)
        yield Recorder(out, writer)
