"""Reading, protecting and writing files, each on its own thread."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from itertools import groupby
from typing import Any, NamedTuple

from av import FFmpegError

from sfumato.clients.files.drafts import Draft, still_encoding
from sfumato.clients.files.output_folder import OutputFolder
from sfumato.clients.files.protection import Protection, Result
from sfumato.clients.files.read_ahead import read_ahead
from sfumato.clients.files.sources import Source
from sfumato.media.codec import image_wraps, page_count, read_image_file
from sfumato.media.errors import InputError
from sfumato.media.frames import Presentation
from sfumato.media.video import VideoFrame, is_video, read_video


@dataclass(eq=False)
class Task:
    """One input on its way. It ends with an `error`, or with its lines in the output folder."""

    source: Source
    error: str | None = None
    resumed: bool = False
    warnings: list[str] = field(default_factory=list)
    digest: bytes = b""
    still: Any = field(default=None, repr=False)
    wraps: bool = False

    @property
    def content(self) -> bytes:
        """What must be unchanged for an earlier output to be kept."""
        return self.digest + os.fsencode(self.source.subject_id)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Keeps this file's first fault as its error, so that the run can go on."""
        try:
            yield
        except (InputError, OSError, FFmpegError) as error:
            self.error = self.error or getattr(error, "strerror", None) or str(error)
        except MemoryError:
            self.error = self.error or "there is not enough memory for it"


class _Picture(NamedTuple):
    result: Result
    shown: Presentation | None = None
    progress: float = 1.0


@dataclass(frozen=True)
class Run:
    """`on_progress` is told what share of a video has been written."""

    protection: Protection
    folder: OutputFolder
    output: str
    resume: bool
    sound: bool
    on_progress: Callable[[Source, float], None]

    def tasks(self, sources: Sequence[Source]) -> Generator[Task, None, None]:
        """Yields each source's task, in order, once it has ended."""
        inputs = {os.path.realpath(source.path) for source in sources}
        with (
            read_ahead(map(self._read, sources), depth=1) as tasks,
            closing(self._protect(tasks)) as protecting,
            read_ahead(protecting) as events,
        ):
            for task, group in groupby(events, key=lambda event: event[0]):
                if not (task.error or task.resumed):
                    self._write(task, (picture for _, picture in group), inputs)
                yield task

    def _read(self, source: Source) -> Task:
        task, path = Task(source, source.error), source.path
        if task.error:
            return task
        with task.attempt():
            if path.exists() and not path.is_file():
                raise InputError("not a regular file")
            data = None if is_video(path) else read_image_file(path)
            with path.open("rb") if data is None else BytesIO(data) as file:
                task.digest = hashlib.file_digest(file, "sha256").digest()
            task.resumed = self.resume and self.folder.is_current(path, task.content)
            if data is not None and not task.resumed:
                task.still, task.wraps = self.protection.load(data), image_wraps(data)
                if (pages := page_count(data)) > 1:
                    task.warnings.append(f"only the first of its {pages} pages was read")
        return task

    def _protect(
        self, tasks: Iterable[Task]
    ) -> Generator[tuple[Task, _Picture | None], None, None]:
        """`None` follows a task's last picture, so that it is not held up by the next task."""
        for task in tasks:
            if not (task.error or task.resumed):
                with task.attempt(), closing(self._pictures(task)) as pictures:
                    for picture in pictures:
                        if task.error:
                            break
                        yield task, picture
            yield task, None

    def _pictures(self, task: Task) -> Generator[_Picture, None, None]:
        subject_id = task.source.subject_id
        if task.still is not None:
            encoding = still_encoding(task.source.path, self.output)
            loaded, task.still = task.still, None
            yield _Picture(self.protection.still(loaded, encoding, subject_id))
            return
        sent: deque[tuple[Presentation, float]] = deque()

        def noted(frame: VideoFrame) -> VideoFrame:
            sent.append((frame.shown, frame.progress))
            return frame

        with (
            read_ahead(map(noted, read_video(task.source.path, task.warnings.append))) as frames,
            closing(self.protection.video(frames, task.digest, subject_id)) as results,
        ):
            for result in results:
                yield _Picture(result, *sent.popleft())

    def _write(self, task: Task, pictures: Iterator[_Picture | None], inputs: set[str]) -> None:
        def tracked() -> Iterator[tuple[Result, Presentation | None]]:
            while picture := next(pictures):
                self.on_progress(task.source, picture.progress)
                yield picture.result, picture.shown

        source, folder = task.source, self.folder
        with (
            task.attempt(),
            Draft(source.path, folder.stage(), self.sound, task.wraps, task.warnings) as draft,
        ):
            draft.write(tracked())
            if not task.error:
                folder.publish(source.path, task.content, source.stem, draft.stem, draft, inputs)
