"""Prometheus metrics. No label holds anything that a caller chose."""

from collections.abc import Mapping, Sequence

import prometheus_client as prometheus

from sfumato.pipeline.engine import EngineInfo
from sfumato.pipeline.results import Result
from sfumato.server.refusals import Cause, Refusal
from sfumato.v1 import sfumato_pb2 as pb

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_SIZES = (1, 2, 4, 8, 16, 32, 64)


class Metrics:
    def __init__(self) -> None:
        self.registry = prometheus.CollectorRegistry(auto_describe=True)
        prometheus.ProcessCollector(registry=self.registry)
        ours: dict = {"namespace": "sfumato", "registry": self.registry}
        counter, gauge, histogram = prometheus.Counter, prometheus.Gauge, prometheus.Histogram
        self.ready = gauge("ready", "1 while the server takes new work", **ours)
        self.queued = gauge("queued_pictures", "Pictures waiting for the engine", **ours)
        self.open_calls = gauge("open_calls", "Stills and streams in progress", ["kind"], **ours)
        self.calls = counter("calls", "Calls that have ended", ["method", "outcome"], **ours)
        self._info = prometheus.Info("build", "The server, its bundle and its back end", **ours)
        self._pictures = counter("pictures", "Stills and frames answered", ["outcome"], **ours)
        self._faces = counter("faces", "Faces found", ["status", "reason"], **ours)
        self._batch_size = histogram("batch_size", "Pictures in a batch", buckets=_SIZES, **ours)
        timed = {"buckets": _SECONDS, **ours}
        self._batch = histogram("batch_seconds", "The engine's time for a batch", **timed)
        self._stage = histogram("stage_seconds", "A picture's time by stage", ["stage"], **timed)
        self._picture = histogram("picture_seconds", "From arrival to result", **timed)
        # A series that first appears at 1 shows no increase, so an alert would miss it.
        for outcome in ("ok", *(cause.name.lower() for cause in Cause)):
            self._pictures.labels(outcome)

    def describe(self, version: str, info: EngineInfo) -> None:
        self.ready.set(1)
        self._info.info(
            {
                "version": version,
                "bundle": info.bundle_name,
                "bundle_version": info.bundle_version,
                "backend": info.backend,
            }
        )

    def count_batch(self, size: int, took_ms: float, results: Sequence[Result | Refusal]) -> None:
        self._batch_size.observe(size)
        self._batch.observe(took_ms / 1000)
        for result in results:
            for face in result.faces if isinstance(result, Result) else ():
                self._faces.labels(face.status, face.reason or "").inc()

    def time_picture(self, timings_ms: Mapping[str, float], total_ms: float) -> None:
        self._picture.observe(total_ms / 1000)
        for stage, duration_ms in timings_ms.items():
            self._stage.labels(stage).observe(duration_ms / 1000)

    def count_answer(self, outcome: pb.Result | Refusal) -> None:
        refused = isinstance(outcome, Refusal) and outcome.cause.name.lower()
        self._pictures.labels(refused or "ok").inc()
