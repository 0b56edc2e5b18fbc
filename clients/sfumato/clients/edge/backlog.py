"""The real frames that wait for the server. They are only ever in memory."""

import threading
from collections import deque
from dataclasses import dataclass

from sfumato.media.frames import Presentation


@dataclass(frozen=True)
class Shot:
    """All about a captured frame but its pixels. `captured_at` is in seconds since 1970."""

    number: int
    shown: Presentation
    captured_at: float


class Backlog:
    """A queue with a limit on its bytes and on the time that it spans."""

    def __init__(self, max_s: float, max_bytes: float) -> None:
        self._max_s, self._max_bytes = max_s, max_bytes
        self._frames: deque[tuple[Shot, bytes]] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self.bytes = self.overflowed = 0

    @property
    def span_s(self) -> float:
        with self._changed:
            frames = self._frames
            return frames[-1][0].shown.time_s - frames[0][0].shown.time_s if frames else 0.0

    def put(self, shot: Shot, jpeg: bytes, *, wait: bool) -> bool:
        """Past the limit, waits for room or lets the oldest frames go. False once closed."""
        with self._changed:
            if self._closed:
                return False
            self._frames.append((shot, jpeg))
            self.bytes += len(jpeg)
            self._changed.notify_all()
            while len(self._frames) > 1 and (
                self.bytes > self._max_bytes or self.span_s > self._max_s
            ):
                if wait and not self._closed:
                    self._changed.wait()
                elif wait:
                    break
                else:
                    self._pop()
                    self.overflowed += 1
            return True

    def take(self) -> tuple[Shot, bytes] | None:
        """Waits for the oldest frame. `None` once the backlog is closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._frames or self._closed)
            self._changed.notify_all()
            return self._pop() if self._frames else None

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _pop(self) -> tuple[Shot, bytes]:
        shot, jpeg = self._frames.popleft()
        self.bytes -= len(jpeg)
        return shot, jpeg
