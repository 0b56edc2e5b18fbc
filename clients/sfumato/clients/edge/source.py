"""A camera or a video file as numbered JPEG frames, each with its capture time."""

import math
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np

from sfumato.clients.camera import (
    CameraError,
    CameraFrame,
    Thinner,
    check_camera,
    is_camera,
    read_camera,
)
from sfumato.clients.edge.backlog import Shot
from sfumato.clients.edge.picture_watch import PictureWatch
from sfumato.clients.edge.plan import Note, Plan
from sfumato.clients.text import printable
from sfumato.media.codec import encode_image
from sfumato.media.errors import InputError
from sfumato.media.frames import Presentation, SizeWatch
from sfumato.media.video import is_video, read_video

_RATE_SAMPLE_S = 0.5
_DRIFT_WINDOW_S, _MAX_DRIFT_S = 30.0, 0.25

T = TypeVar("T")


class Source:
    """
    Attributes:
        up: Whether frames are coming.
        fault: Why they are not, if that is known.
        picture: Knows whether they are black or frozen.
        recorded: Whether they come from a finished recording, which can be made to wait.
        clock: Gives the time of day of a time on the frames' timeline.
    """

    def __init__(self, plan: Plan, stop: threading.Event, note: Note) -> None:
        self._plan, self._stop, self._note = plan, stop, note
        if is_camera(plan.source):
            check_camera(plan.source, plan.source_trust)
        self.fault: str | None = None
        self.picture = PictureWatch()
        self.up = self.recorded = False
        self.clock = WallClock()

    def frames(self) -> Iterator[tuple[Shot, bytes]]:
        return self._taken(
            self._camera_frames() if is_camera(self._plan.source) else self._file_frames()
        )

    def _taken(self, frames: Iterator[CameraFrame]) -> Iterator[tuple[Shot, bytes]]:
        plan, first_s, started_at = self._plan, 0.0, 0.0
        # Whoever watches a published stream expects it at its own speed.
        paced = plan.live or any("://" in out for out in plan.outs)
        for number, frame in enumerate(frames):
            if number == 0:
                first_s, started_at = frame.shown.time_s, time.monotonic()
            played_s = frame.shown.time_s - first_s
            if plan.duration_s is not None and played_s >= plan.duration_s:
                return
            if frame.recorded and paced:
                self._stop.wait(started_at + played_s - time.monotonic())
            if self._stop.is_set():
                return
            if self.fault:
                self._note("the camera is back")
            self.up, self.recorded, self.fault = True, frame.recorded, None
            self._watch(frame)
            captured_at = self.clock.at(frame.shown.time_s, frame.recorded)
            jpeg = encode_image(frame.image, "jpeg", wraps=frame.shown.wraps)
            yield Shot(number, frame.shown, captured_at), jpeg

    def _watch(self, frame: CameraFrame) -> None:
        before = self.picture.fault
        self.picture.see(frame.image, frame.shown.time_s, frame.refreshed)
        if (fault := self.picture.fault) != before:
            self._note(f"the picture is {fault or 'back'}")

    def _warn(self, text: str) -> None:
        self._note(f"warning: {text}")

    def _camera_frames(self) -> Iterator[CameraFrame]:
        plan, sizes = self._plan, SizeWatch(self._warn)
        for frame in read_camera(
            plan.source,
            plan.source_trust,
            self._stop,
            self._on_lost,
            fps=plan.fps,
            patient=plan.unattended,
        ):
            sizes.see(frame.image, frame.shown)
            yield frame

    def _on_lost(self, error: CameraError) -> None:
        before, self.fault = self.fault, str(error)
        self.up, self.picture = False, PictureWatch()
        if self.fault != before:
            self._note(f"{error}; retrying")

    def _file_frames(self) -> Iterator[CameraFrame]:
        path, fps = Path(self._plan.source), self._plan.fps
        thinner = Thinner(fps)
        try:
            if not is_video(path):
                raise InputError("a still picture; use `sfumato protect`")
            for frame in read_video(path, self._warn):
                shown = frame.shown
                if thinner.keeps(shown.time_s):
                    if fps and fps < shown.rate:
                        shown = _at_rate(shown, fps)
                    yield CameraFrame(frame.image, shown, recorded=True)
        except InputError as error:
            raise InputError(f"{printable(path)}: {error}") from error


class WallClock:
    """Ties a source's timeline to the time of day, and follows if either clock drifts or is set."""

    def __init__(self) -> None:
        self.origin = 0.0
        self._window_end_s, self._least_late_s = _DRIFT_WINDOW_S, math.inf

    def at(self, time_s: float, recorded: bool) -> float:
        if not self.origin:
            self.origin = time.time() - time_s
        # A frame can be held up on its way but never hurried, so the least delay is the drift.
        self._least_late_s = min(self._least_late_s, time.time() - self.origin - time_s)
        if time_s >= self._window_end_s and not recorded:
            if abs(self._least_late_s) > _MAX_DRIFT_S:
                self.origin += self._least_late_s
            self._window_end_s, self._least_late_s = time_s + _DRIFT_WINDOW_S, math.inf
        return self.origin + time_s


def at_measured_rate(frames: Iterator[tuple[Shot, T]]) -> Iterator[tuple[Shot, T]]:
    """Cameras state no rate, or a wrong one, so the first few frames are held and timed."""
    first: list[tuple[Shot, T]] = []
    for shot, item in frames:
        first.append((shot, item))
        if shot.shown.time_s - first[0][0].shown.time_s > _RATE_SAMPLE_S:
            break
    steps_s = np.diff([shot.shown.time_s for shot, _ in first])
    fps = float(np.clip(1 / np.median(steps_s), 1, 120)) if len(steps_s) else 1.0
    for shot, item in chain(first, frames):
        yield replace(shot, shown=_at_rate(shot.shown, round(fps))), item


def _at_rate(shown: Presentation, fps: float) -> Presentation:
    rate = Fraction(fps).limit_denominator(1001)
    return replace(shown, rate=rate, duration=max(1, round(1 / (rate * shown.tick_s))))
