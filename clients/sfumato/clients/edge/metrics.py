"""The agent's Prometheus metrics, read from its sessions at each scrape."""

from collections.abc import Callable, Iterator, Sequence

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sfumato.clients.edge.session import Session

_PREFIX = "sfumato_edge_"
_Reading = tuple[str, str, Callable[[Session], float]]
_GAUGES: tuple[_Reading, ...] = (
    ("camera_up", "1 while the camera sends frames", lambda s: s.source.up),
    ("server_up", "1 while the server protects them", lambda s: s.server_up),
    ("outputs_up", "1 while every output can be written", lambda s: s.recorder.up),
    ("buffer_bytes", "Frames held in memory for the server", lambda s: s.backlog.bytes),
    ("buffer_seconds", "The time that they span", lambda s: s.backlog.span_s),
    ("latency_seconds", "From sending the latest frame to its answer", lambda s: s.meter.latency_s),
)
_COUNTERS: tuple[_Reading, ...] = (
    ("visits", "Visits that have ended", lambda s: s.meter.counts["visits"]),
    ("gaps", "Stretches with no protected frames", lambda s: s.gaps.count),
    ("gap_seconds", "Their length", lambda s: s.gaps.total_s),
)


class SessionMetrics(Collector):
    def __init__(self, sessions: Sequence[Session]) -> None:
        self._sessions = sessions

    def collect(self) -> Iterator[Metric]:
        for kind, readings in (GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS):
            for name, meaning, read in readings:
                family = kind(_PREFIX + name, meaning, labels=["camera"])
                for session in self._sessions:
                    family.add_metric([session.plan.name], float(read(session)))
                yield family
        labels = ["camera", "status"]
        frames = CounterMetricFamily(_PREFIX + "frames", "Frames by their fate", labels=labels)
        faces = CounterMetricFamily(_PREFIX + "faces", "Faces in protected frames", labels=labels)
        for session in self._sessions:
            camera, counts = session.plan.name, session.meter.counts
            frames.add_metric([camera, "ok"], counts["frames"])
            frames.add_metric([camera, "dropped"], session.meter.dropped)
            frames.add_metric([camera, "failed"], counts["failed"])
            for status in ("protected", "masked"):
                faces.add_metric([camera, status], counts[status])
        yield from (frames, faces)
