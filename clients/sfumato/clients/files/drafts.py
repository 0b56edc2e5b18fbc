"""Writing one input's outputs under hidden names, with its report lines."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from sfumato.clients.files.protection import JPEG_QUALITY, Encoding, Result
from sfumato.clients.report import Line, face_entry, frame_line
from sfumato.media.codec import encode_image
from sfumato.media.frames import Presentation
from sfumato.media.video import VIDEO_SUFFIXES, WRITTEN_SUFFIXES, VideoWriter

_LOSSY_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".heic", ".heif", ".hif", ".avif")


def still_encoding(source: Path, output: str) -> Encoding:
    return "jpeg" if output == "frame" and source.suffix.lower() in _LOSSY_SUFFIXES else "png"


@dataclass(frozen=True)
class Draft:
    """Iterating gives its report lines, which wait on the disk. Leaving it removes what is left.

    Attributes:
        stem: Where its files go, less their endings, in a folder of their own.
        sound: A video's copy has the source's sound.
        wraps: The source is a still that is tagged as a full panorama.
        warnings: For the first line. They may come until the last picture has been read.
    """

    source: Path
    stem: Path
    sound: bool
    wraps: bool
    warnings: list[str]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.stem.parent, ignore_errors=True)

    def __iter__(self) -> Iterator[Line]:
        with self._lines_path.open() as file:
            for index, line in enumerate(map(json.loads, file)):
                yield {**line, "warnings": self.warnings} if self.warnings and not index else line

    def write(self, pictures: Iterable[tuple[Result, Presentation | None]]) -> None:
        """`pictures` is one still, without a presentation, or the frames of a video."""
        suffix = self.source.suffix.lower()
        video_ending = suffix if suffix in WRITTEN_SUFFIXES else ".mp4"
        sound_from = self.source if self.sound and suffix in VIDEO_SUFFIXES else None
        writer = None
        with ExitStack() as stack:
            lines = stack.enter_context(self._lines_path.open("w"))
            for index, (result, shown) in enumerate(pictures):
                ending = None
                if (frame := result.frame) is not None and shown:
                    ending = video_ending
                    writer = writer or stack.enter_context(
                        VideoWriter(self._path(ending), sound_from)
                    )
                    writer.write(
                        frame if isinstance(frame, np.ndarray) else frame.to_array(), shown
                    )
                elif frame is not None:
                    encoding = still_encoding(self.source, "frame")
                    ending = ".jpg" if encoding == "jpeg" else ".png"
                    self._save(frame, ending, encoding, self.wraps)
                prefix = f"/{index:06}" if shown else ""
                faces = (
                    face_entry(face, self._save(face.crop, f"{prefix}-{number}.png", "png"))
                    for number, face in enumerate(result.faces)
                )
                line = frame_line(index, faces, ending, gallery_id=result.gallery_id)
                print(json.dumps(line), file=lines)

    def _save(self, image: Any, ending: str, encoding: Encoding, wraps: bool = False) -> str | None:
        """`image` is pixels, a file from a server, or `None`."""
        if image is None:
            return None
        self._path(ending).write_bytes(
            encode_image(image, encoding, JPEG_QUALITY, wraps=wraps)
            if isinstance(image, np.ndarray)
            else image.data
        )
        return ending

    def _path(self, ending: str) -> Path:
        path = Path(f"{self.stem}{ending}")
        path.parent.mkdir(exist_ok=True)
        return path

    @property
    def _lines_path(self) -> Path:
        return self.stem.with_name("lines")
