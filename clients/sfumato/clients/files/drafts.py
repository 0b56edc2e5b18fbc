"""Writing one input's outputs under hidden names, with its report lines."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sfumato.clients.files.protection import JPEG_QUALITY, Encoding, Result
from sfumato.clients.report import Line, face_entry, frame_line
from sfumato.media.codec import encode_image
from sfumato.media.video import VIDEO_SUFFIXES, WRITTEN_SUFFIXES, Presentation, VideoWriter

_LOSSY_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".heic", ".heif", ".hif", ".avif")


def still_encoding(source: Path, output: str) -> Encoding:
    return "jpeg" if output == "frame" and source.suffix.lower() in _LOSSY_SUFFIXES else "png"


@dataclass
class Draft:
    """`files` maps each output's ending, such as "-0.png", to where it waits.

    With `sound`, a video's copy has the source's sound.
    """

    source: Path
    stage: Callable[[str], Path]
    sound: bool
    files: dict[str, Path] = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)

    def write(self, pictures: Iterable[tuple[Result, Presentation | None]]) -> None:
        """`pictures` is one still, without a presentation, or the frames of a video."""
        suffix = self.source.suffix.lower()
        video_ending = suffix if suffix in WRITTEN_SUFFIXES else ".mp4"
        sound_from = self.source if self.sound and suffix in VIDEO_SUFFIXES else None
        writer = None
        with ExitStack() as stack:
            for index, (result, shown) in enumerate(pictures):
                ending = None
                if (frame := result.frame) is not None and shown:
                    ending = video_ending
                    writer = writer or stack.enter_context(
                        VideoWriter(self._add(ending), sound_from)
                    )
                    writer.write(
                        frame if isinstance(frame, np.ndarray) else frame.to_array(), shown
                    )
                elif frame is not None:
                    encoding = still_encoding(self.source, "frame")
                    ending = self._save(frame, ".jpg" if encoding == "jpeg" else ".png", encoding)
                prefix = f"/{index:06}" if shown else ""
                faces = (
                    face_entry(face, self._save(face.crop, f"{prefix}-{number}.png", "png"))
                    for number, face in enumerate(result.faces)
                )
                self.lines.append(frame_line(index, faces, ending))

    def _save(self, image: Any, ending: str, encoding: Encoding) -> str | None:
        """`image` is pixels, a file from a server, or `None`."""
        if image is None:
            return None
        self._add(ending).write_bytes(
            encode_image(image, encoding, JPEG_QUALITY)
            if isinstance(image, np.ndarray)
            else image.data
        )
        return ending

    def _add(self, ending: str) -> Path:
        self.files[ending] = self.stage("." + ending.rpartition(".")[2])
        return self.files[ending]

    def discard(self) -> None:
        for file in self.files.values():
            file.unlink(missing_ok=True)
