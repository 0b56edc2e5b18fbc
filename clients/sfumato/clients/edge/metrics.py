"""The agent's Prometheus metrics, read from its sessions at each scrape."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sfumato.clients.edge.delivery import Delivery
from sfumato.clients.edge.session import Session
from sfumato.clients.edge.status import Status

_PREFIX = "sfumato_edge_"
_OF_STATUS: dict[str, tuple[str, Callable[[Status], float]]] = {
    "healthy": ("1 while /healthz has no reason against the camera", lambda s: s.healthy),
    "overloaded": (
        "1 while the server is too slow for it",
        lambda s: any(trouble.state == "overloaded" for trouble in s.troubles()),
    ),
}
_OF_SESSION: dict[str, tuple[str, Callable[[Session], float]]] = {
    "camera_up": ("1 while the camera sends frames", lambda s: s.source.up),
    "server_up": ("1 while the server protects them", lambda s: s.server_up),
    "outputs_up": ("1 while every output can be written", lambda s: not s.recorder.faults),
    "picture_black": ("1 while the picture is black", lambda s: s.source.picture.fault == "black"),
    "picture_frozen": ("1 while it is frozen", lambda s: s.source.picture.fault == "frozen"),
    "buffer_bytes": ("Frames held in memory for the server", lambda s: s.backlog.bytes),
    "buffer_seconds": ("The time that they span", lambda s: s.backlog.span_s),
    "latency_seconds": ("From sending the latest frame to its answer", lambda s: s.meter.latency_s),
    "delay_seconds": ("From capturing it to its answer", lambda s: s.meter.delay_s),
    "visits_total": ("Visits that have ended", lambda s: s.meter.counts["visits"]),
    "gaps_total": ("Stretches with no protected frames", lambda s: s.gaps.count),
    "gap_seconds_total": ("Their length", lambda s: s.gaps.total_s),
}
_OF_DELIVERY: dict[str, tuple[str, Callable[[Delivery], float]]] = {
    "webhook_up": ("1 while the webhook and its spool take visits", lambda d: not d.fault),
    "webhook_waiting": ("Visits in the spool", lambda d: len(d.spool.waiting())),
    "webhook_behind_seconds": ("How long the oldest has waited", lambda d: d.behind_s),
    "webhook_delivered_total": ("Visits that the webhook took", lambda d: d.delivered),
    "webhook_dropped_total": ("Visits lost from a full spool", lambda d: d.spool.dropped),
}


def registry_of(statuses: Sequence[Status]) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Cameras(statuses))
    ProcessCollector(registry=registry)
    return registry


class _Cameras(Collector):
    def __init__(self, statuses: Sequence[Status]) -> None:
        self._statuses = {status.session.plan.name: status for status in statuses}

    def collect(self) -> Iterator[Metric]:
        sessions = {camera: status.session for camera, status in self._statuses.items()}
        yield from _families(_OF_STATUS, self._statuses)
        yield from _families(_OF_SESSION, sessions)
        deliveries = {camera: each.delivery for camera, each in sessions.items() if each.delivery}
        yield from _families(_OF_DELIVERY, deliveries)
        labels = ["camera", "status"]
        frames = CounterMetricFamily(_PREFIX + "frames", "Frames by their fate", labels=labels)
        faces = CounterMetricFamily(_PREFIX + "faces", "Faces in protected frames", labels=labels)
        for camera, session in sessions.items():
            counts = session.meter.counts
            frames.add_metric([camera, "ok"], counts["frames"])
            frames.add_metric([camera, "dropped"], session.meter.dropped)
            frames.add_metric([camera, "failed"], counts["failed"])
            for status in ("protected", "masked"):
                faces.add_metric([camera, status], counts[status])
        yield from (frames, faces)


def _families(
    readings: dict[str, tuple[str, Callable[[Any], float]]], cameras: dict[str, Any]
) -> Iterator[Metric]:
    for name, (meaning, read) in readings.items():
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(_PREFIX + name, meaning, labels=["camera"])
        for camera, part in cameras.items():
            family.add_metric([camera], float(read(part)))
        yield family
