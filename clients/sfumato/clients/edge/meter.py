"""The running figures of a stream."""

import time
from collections import Counter, deque

import numpy as np

from sfumato.clients import Answer
from sfumato.clients.edge.backlog import Backlog
from sfumato.clients.text import counted

_RECENT_S, _RATE_S = 2.0, 5.0
_KEPT_LATENCIES = 10_000


class Meter:
    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self.counts: Counter[str] = Counter()
        self.delay_s = 0.0  # from the capture of the latest frame until its answer
        self._started = time.monotonic()
        self._done: deque[tuple[float, float]] = deque(maxlen=_KEPT_LATENCIES)

    @property
    def dropped(self) -> int:
        """Frames that were let go, whether before or after they were sent."""
        return self.counts["dropped"] + self._backlog.overflowed

    @property
    def latency_s(self) -> float:
        return self._done[-1][1] / 1000 if self._done else 0.0

    @property
    def rate(self) -> float:
        """Frames a second, over the last few seconds and at least three frames."""
        now, times = time.monotonic(), []
        for at, _ in reversed(self._done.copy()):
            times.append(at)
            if at < now - _RATE_S and len(times) > 2:
                break
        if len(times) < 2 or times[0] == times[-1]:
            return 0.0
        step_s = (times[0] - times[-1]) / (len(times) - 1)
        return 1 / step_s if now - times[0] < max(_RECENT_S, 2 * step_s) else 0.0

    def add(self, answer: Answer, captured_at: float) -> None:
        if answer.result is None:
            self.counts["dropped" if answer.status in ("dropped", "expired") else "failed"] += 1
            return
        self.counts.update((face.status for face in answer.result.faces), frames=1)
        self._done.append((time.monotonic(), answer.latency_ms))
        # A recording is read ahead of its time.
        self.delay_s = max(time.time() - captured_at, self.latency_s)

    def close(self, captured: int) -> None:
        """Counts as dropped the frames that were still on their way."""
        counts = self.counts
        counts["dropped"] += max(0, captured - counts["frames"] - counts["failed"] - self.dropped)

    def recent(self) -> str:
        """The pace over the last moments. Safe to call from another thread."""
        since = max(self._started, time.monotonic() - _RECENT_S)
        latencies = [latency for at, latency in self._done.copy() if at >= since]
        return self._line(len(latencies), since, latencies)

    def overall(self) -> str:
        latencies = [latency for _, latency in self._done]
        return self._line(self.counts["frames"], self._started, latencies)

    def _line(self, frames: int, since: float, latencies_ms: list[float]) -> str:
        counts = self.counts
        pace = f"{frames / max(time.monotonic() - since, 1e-3):.1f} frames/s"
        if latencies_ms:
            pace += ", p50 {:.0f} ms, p99 {:.0f} ms".format(*np.percentile(latencies_ms, [50, 99]))
        return (
            f"{pace}; {counted(counts['frames'], 'frame')}, {self.dropped:,} dropped, "
            f"{counts['failed']:,} failed; {counted(counts['protected'], 'face')} protected, "
            f"{counts['masked']:,} masked"
        )
