"""One run of `sfumato stream`."""

import math
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from sfumato.clients import Client, Frame, Options, Retry, StreamOptions, camera
from sfumato.clients.edge.meter import Meter
from sfumato.clients.edge.recorder import open_recorder
from sfumato.clients.report import open_report
from sfumato.clients.text import printable
from sfumato.media.codec import encode_image
from sfumato.media.errors import InputError
from sfumato.media.video import Presentation, is_video, read_video

# A small window, since a frame on the wire cannot give way to a newer one. The deadline lets a
# stopped stream end while the server is away.
_LIVE = StreamOptions(live=True, window=2, deadline_s=5.0)
_CAMERA_TICK_S, _CAMERA_RATE = Fraction(1, 1000), Fraction(30)


class Session:
    def __init__(
        self,
        source: str,
        *,
        live: bool | None,
        duration_s: float | None,
        stream_id: bytes,
        note: Callable[[str], None],
    ) -> None:
        self._source, self._name = source, camera.public_name(source)
        self._is_camera = camera.is_camera(source)
        live = self._is_camera if live is None else live
        self._delivery = replace(_LIVE if live else StreamOptions(), stream_id=stream_id)
        self._duration_s = math.inf if duration_s is None else duration_s
        self._stop = threading.Event()
        self._unanswered: deque[Presentation] = deque()
        self._note, self.meter = note, Meter()

    def run(
        self, connection: dict[str, Any], options: Options, out: Path | None, report: Path | None
    ) -> None:
        # A camera outlasts any outage of the server.
        retry = Retry(give_up_s=math.inf) if self._is_camera else None
        with Client(**connection, retry=retry) as client:
            client.info().check(options.mode, options.strength)
            answers = client.stream(self._frames(), options, self._delivery)
            fault = None
            with (
                open_recorder(out, options.output) as recorder,
                open_report(report, [] if self._is_camera else [Path(self._source)]) as write_line,
                self._stopped_by_signals(),
                closing(answers),
            ):
                for answer in answers:
                    self.meter.add(answer)
                    write_line(self._name, recorder.keep(answer, self._unanswered.popleft()))
                    if answer.status in ("rejected", "failed") and fault != str(answer.error):
                        fault = str(answer.error)
                        self._note(f"frame {answer.frame_id}: {fault}")
        self.fault = fault

    def _frames(self) -> Iterator[Frame]:
        first_s = None
        for frame, shown in self._camera_frames() if self._is_camera else self._file_frames():
            first_s = shown.time_s if first_s is None else first_s
            if self._stop.is_set() or shown.time_s - first_s >= self._duration_s:
                return
            self._unanswered.append(shown)
            yield frame

    def _camera_frames(self) -> Iterator[tuple[Frame, Presentation]]:
        start = -1
        for frame in camera.capture(
            self._source, stop=self._stop, on_lost=lambda error: self._note(f"{error}; retrying")
        ):
            start = max(start + 1, round((frame.timestamp_s or 0) / _CAMERA_TICK_S))
            duration = round(1 / (_CAMERA_RATE * _CAMERA_TICK_S))
            yield frame, Presentation(start, duration, _CAMERA_TICK_S, _CAMERA_RATE)

    def _file_frames(self) -> Iterator[tuple[Frame, Presentation]]:
        path, origin = Path(self._source), None
        try:
            if not is_video(path):
                raise InputError("a still picture; use `sfumato protect`")
            for frame in read_video(path):
                jpeg, time_s = encode_image(frame.image, "jpeg"), frame.shown.time_s
                origin = time.monotonic() - time_s if origin is None else origin
                if self._delivery.live:
                    self._stop.wait(origin + time_s - time.monotonic())
                yield Frame(jpeg, timestamp_s=time_s), frame.shown
        except InputError as error:
            raise InputError(f"{printable(path)}: {error}") from error

    @contextmanager
    def _stopped_by_signals(self) -> Iterator[None]:
        """The first signal ends the source and waits for its answers; a second stops at once."""

        def stop(*_: object) -> None:
            if self._stop.is_set():
                raise KeyboardInterrupt
            self._stop.set()

        before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            self._stop.set()
            for number, handler in before.items():
                signal.signal(number, handler)
