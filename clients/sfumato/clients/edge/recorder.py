"""Keeping what a server sent back. Source frames never reach this module."""

import math
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from sfumato.clients.camera import is_camera, public_name
from sfumato.clients.edge.backlog import Shot
from sfumato.clients.edge.outlet import PROOF_S, Outlet
from sfumato.clients.edge.plan import Note, Plan
from sfumato.clients.edge.segments import Segments
from sfumato.clients.edge.storage import write_whole
from sfumato.clients.edge.visit_log import TimedVisit, VisitLog
from sfumato.clients.files.sources import MEDIA_SUFFIXES
from sfumato.clients.report import JsonLines, check_lines_path, face_entry, frame_line
from sfumato.clients.results import Answer, Image
from sfumato.clients.text import file_stamp, timestamp
from sfumato.media.errors import InputError
from sfumato.media.live import STANDARD_OUTPUT, LiveWriter
from sfumato.media.network import Trust
from sfumato.media.publisher import SCHEMES
from sfumato.media.video import WRITTEN_SUFFIXES, VideoWriter

OutKind = Literal["folder", "file", "playlist", "url", "pipe"]


def out_kind(out: str) -> OutKind:
    scheme, is_url, _ = out.partition("://")
    suffix = Path(out).suffix.lower()
    if is_url and scheme not in SCHEMES:
        raise InputError(f"cannot publish to {public_name(out)}; use {', '.join(SCHEMES)}")
    if is_url or out == STANDARD_OUTPUT:
        return "url" if is_url else "pipe"
    if suffix in MEDIA_SUFFIXES and suffix not in WRITTEN_SUFFIXES:
        endings = ", ".join(WRITTEN_SUFFIXES)
        raise InputError(f"--out must be a folder, a URL or -, or end in {endings} or .m3u8")
    return "playlist" if suffix == ".m3u8" else "file" if suffix in WRITTEN_SUFFIXES else "folder"


class Recorder:
    """Writes to each of a plan's outputs. Unless it is unattended, mistakes raise at once."""

    def __init__(self, plan: Plan, note: Note) -> None:
        self._plan, self._note = plan, note
        self._outlets: list[Outlet[Any]] = []
        self._videos: list[Outlet[_Video] | Outlet[Segments]] = []
        self._folder: Outlet[_Folder] | None = None
        self._report: Outlet[JsonLines] | None = None
        self._visits: Outlet[VisitLog] | None = None
        inputs = [] if is_camera(plan.source) else [Path(plan.source)]
        check_lines_path("--report", plan.report, inputs)
        check_lines_path("--visits", plan.visits, [*inputs, *filter(None, [plan.report])])
        if recording := plan.recording:
            opener = partial(Segments, plan.name, recording)
            self._videos.append(self._outlet(recording.folder, opener))
        for out in plan.outs:
            self._add_out(out, out_kind(out))
        if plan.visits:
            self._visits = self._outlet(plan.visits, partial(VisitLog, plan.visits))
        if plan.report:
            lines = partial(JsonLines, plan.report, append=plan.unattended)
            self._report = self._outlet(plan.report, lines)

    @property
    def faults(self) -> list[str]:
        return list(filter(None, (outlet.fault for outlet in self._outlets)))

    def __enter__(self) -> Self:
        for outlet in self._outlets:
            if outlet not in self._videos:  # which open with their first frame
                outlet.use(time.time(), lambda opened: None)
        return self

    def __exit__(self, *_: object) -> None:
        with ExitStack() as stack:
            for outlet in reversed(self._outlets):  # so that no server holds up a recording's end
                stack.callback(outlet.close)

    def keep(self, answer: Answer, shot: Shot) -> None:
        at, files = shot.captured_at, []
        if (result := answer.result) is None:
            line = frame_line(shot.number, error=f"{answer.status}: {answer.error}")
        else:
            if result.frame and self._videos:
                image = result.frame.to_array()
                files = [
                    out.use(at, lambda video: video.write(image, shot)) for out in self._videos
                ]
            files.append(self._save(result.frame, f"{shot.number:06}", at))
            faces = (
                face_entry(face, self._save(face.crop, f"{shot.number:06}-{index}", at))
                for index, face in enumerate(result.faces)
            )
            file = next(filter(None, files), None)
            line = frame_line(shot.number, faces, file, gallery_id=result.gallery_id)
        if self._report:
            source = {"input": public_name(self._plan.source), "camera": self._plan.name}
            times = {"time": timestamp(at), "time_s": round(shot.shown.time_s, 6)}
            self._report.use(at, lambda report: report.write(source | times | line))

    def keep_visit(self, timed: TimedVisit) -> None:
        if self._visits:
            self._visits.use(timed.last_at, lambda log: log.write(timed))

    def _add_out(self, out: str, kind: OutKind) -> None:
        plan, endless = self._plan, is_camera(self._plan.source)
        if kind == "folder":
            prefix = f"{plan.name}-" if plan.unattended else ""
            self._folder = self._outlet(out, partial(_Folder, Path(out), prefix))
            return
        if plan.options.output != "frame":
            raise InputError("a video needs --output frame; crops go into a folder")
        is_new = kind == "file" or (kind == "playlist" and not (endless or plan.unattended))
        if is_new and os.path.lexists(out):
            raise InputError(f"{out} already exists")
        if kind == "pipe" and sys.stdout.isatty():
            raise InputError("--out - writes video; pipe it to a player or a file")
        # Once it has worked, a camera outlasts the server that it publishes to.
        strict_s = PROOF_S if kind == "url" and endless else math.inf
        opener = partial(_Video, out, kind, endless or plan.unattended, plan.out_trust)
        self._videos.append(self._outlet(out, opener, strict_s))

    def _outlet(
        self, name: str | Path, opener: Callable[[], Any], strict_s: float = math.inf
    ) -> Outlet[Any]:
        shown = "standard output" if name == STANDARD_OUTPUT else public_name(str(name))
        outlet = Outlet(shown, opener, self._note, 0 if self._plan.unattended else strict_s)
        self._outlets.append(outlet)
        return outlet

    def _save(self, image: Image | None, name: str, at: float) -> str | None:
        if self._folder is None or image is None:
            return None
        return self._folder.use(at, lambda folder: folder.save(image, name))


class _Folder:
    def __init__(self, path: Path, prefix: str) -> None:
        path.mkdir(parents=True, exist_ok=True)
        # Restarts and other cameras may share the folder.
        self._run = path / f"{prefix}{file_stamp(time.time())}Z-{os.urandom(2).hex()}"

    def save(self, image: Image, name: str) -> str:
        write_whole(target := Path(f"{self._run}-{name}.jpg"), image.data)
        return str(target)

    def close(self) -> None:
        pass


class _Video:
    def __init__(self, out: str, kind: OutKind, endless: bool, trust: Trust) -> None:
        self._file = out if kind in ("file", "playlist") else None
        self._start: int | None = 0 if kind == "file" else None
        if kind == "file":
            Path(out).parent.mkdir(parents=True, exist_ok=True)
        self._writer = (
            VideoWriter(Path(out))
            if kind == "file"
            else LiveWriter(out, endless=endless, trust=trust)
        )

    def write(self, image_rgb: np.ndarray, shot: Shot) -> str | None:
        if self._start is None:  # each connection to a server starts at 0
            self._start = shot.shown.start
        self._writer.write(image_rgb, replace(shot.shown, start=shot.shown.start - self._start))
        return self._file

    def close(self) -> None:
        self._writer.close()
