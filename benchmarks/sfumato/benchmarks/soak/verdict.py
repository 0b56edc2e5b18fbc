"""What a soak run recorded, and whether that passes."""

from dataclasses import dataclass, field

import numpy as np

from sfumato.benchmarks.speed.load import Sample

MEMORY_SPREAD = 0.10
THROUGHPUT_SHARE = 0.80
AGE_P99_MS = 250.0
GAP_S = 1.0
PEAK_MB = 3500.0
# A stalled stream's clock starts only once gRPC's buffers are full.
STALL_SLACK_S = 15.0


@dataclass
class Reader:
    live: bool
    connections: int
    samples: list[Sample]


@dataclass
class Record:
    """Times are seconds since the overload began.

    Attributes:
        later_capacity_per_s: A new server's, after the overload. A machine's speed drifts.
        rss_bytes: For each server process, a reading every second.
        stalls_s: For each stalled reader, from opening until the server closed it, if it did.
    """

    capacity_per_s: float
    stall_timeout_s: float
    cancels_wanted: int
    duration_s: float
    later_capacity_per_s: float = 0.0
    restart: tuple[float, float] = (0.0, 0.0)
    readers: list[Reader] = field(default_factory=list)
    rss_bytes: list[list[float]] = field(default_factory=list)
    stalls_s: list[float | None] = field(default_factory=list)
    exit_codes: list[int] = field(default_factory=list)
    cancels: int = 0
    streams_left_open: int = 0


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    measured: str


@dataclass(frozen=True)
class Disturbance:
    """One harmful caller: whether it got its due, the camera's longest gap, the server's peak."""

    name: str
    served: bool
    gap_s: float
    peak_mb: float
    allowed_gap_s: float = GAP_S

    def check(self) -> Check:
        return Check(
            self.name,
            self.served and self.gap_s < self.allowed_gap_s and self.peak_mb < PEAK_MB,
            f"{'' if self.served else 'wrongly answered; '}the camera's longest gap "
            f"{self.gap_s:.2f} s; peak {self.peak_mb:.0f} MB",
        )


def judge(record: Record) -> list[Check]:
    down_at, up_at = record.restart
    everything = [sample for reader in record.readers for sample in reader.samples]
    live = [sample for reader in record.readers if reader.live for sample in reader.samples]

    def steady(samples: list[Sample]) -> list[Sample]:
        """Those with a protected face, outside the restart."""
        outside = (s for s in samples if s.answered_s < down_at or s.planned_s > up_at)
        return [sample for sample in outside if sample.answer.protected]

    protected = sum(sample.answered_s <= record.duration_s for sample in steady(everything))
    before, after = record.capacity_per_s, record.later_capacity_per_s or record.capacity_per_s
    share = protected / (record.duration_s - (up_at - down_at)) / ((before + after) / 2)
    offered = len(live) / record.duration_s / record.capacity_per_s
    ages_ms = [sample.latency_ms for sample in steady(live)]
    age_ms = float(np.percentile(ages_ms, 99)) if ages_ms else np.inf
    crossed = sum(sample.answer.outcome == "crossed" for sample in everything)
    spread = max(map(_spread, record.rss_bytes))
    stalls = ", ".join("never" if s is None else f"{s:.1f} s" for s in record.stalls_s)
    limit_s = record.stall_timeout_s + STALL_SLACK_S
    return [
        Check("twice the capacity offered", offered >= 1.95, f"{offered:.2f} times, from cameras"),
        Check(
            "every frame answered",
            all(map(_complete, record.readers)),
            f"{len(everything)} answers; connections {[r.connections for r in record.readers]}",
        ),
        Check("none crossed", not crossed, f"{crossed} crossed"),
        Check(
            "stalled streams closed",
            bool(record.stalls_s)
            and all(
                s is not None and record.stall_timeout_s <= s <= limit_s for s in record.stalls_s
            ),
            f"after {stalls}; the timeout is {record.stall_timeout_s:g} s",
        ),
        Check(
            "cancelled streams freed",
            record.cancels >= record.cancels_wanted and not record.streams_left_open,
            f"{record.cancels} cancelled, {record.streams_left_open} left open",
        ),
        Check("clean restart", record.exit_codes == [0, 0], f"exit codes {record.exit_codes}"),
        Check("memory flat within 10%", spread <= MEMORY_SPREAD, f"{spread:.1%}"),
        Check(
            "throughput above 80% of capacity",
            share > THROUGHPUT_SHARE,
            f"{share:.0%}; capacity {before:.1f} frames/s before and {after:.1f} after",
        ),
        Check("live p99 age under 250 ms", age_ms < AGE_P99_MS, f"{age_ms:.0f} ms"),
    ]


def _complete(reader: Reader) -> bool:
    """The client answers for frames that a broken link lost, so only the restart may break it."""
    allowed = {"ok", "crossed", *(["dropped"] if reader.live else [])}
    return reader.connections == 2 and {s.answer.outcome for s in reader.samples} <= allowed


def _spread(rss_bytes: list[float]) -> float:
    """Between the medians of a process's last four fifths; the first is its warm-up."""
    if len(rss_bytes) < 5 or not all(rss_bytes):  # RSS is known only on Linux
        return np.inf
    medians = [float(np.median(part)) for part in np.array_split(rss_bytes, 5)[1:]]
    return max(medians) / min(medians) - 1
