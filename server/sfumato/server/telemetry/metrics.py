"""Prometheus metrics. No label holds anything that a caller chose."""

from collections.abc import Callable, Iterable, Mapping

import prometheus_client as prometheus
from prometheus_client.registry import Collector

from sfumato.pipeline.engine import EngineInfo
from sfumato.pipeline.results import Reason, Result, Status
from sfumato.server.messages.refusals import Cause, Outcome, Refusal

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_SIZES = (1, 2, 4, 8, 16, 32, 64)
_NOT_SUMMED = ("_created", "process_start_time_seconds", "process_max_fds")


class Metrics(Collector):
    """
    Attributes:
        own: This process's metrics alone.
        of_workers: Fetches those of the worker processes. It is called on the scraper's thread.
    """

    def __init__(self) -> None:
        self.own = prometheus.CollectorRegistry()
        self.of_workers: Callable[[], Iterable[prometheus.Metric]] = tuple
        self.registry = prometheus.CollectorRegistry(auto_describe=True)
        prometheus.ProcessCollector(registry=self.own)
        ours: dict = {"namespace": "sfumato", "registry": self.own}
        counter, gauge, histogram = prometheus.Counter, prometheus.Gauge, prometheus.Histogram
        self.ready = gauge("ready", "1 while the server takes new work", **ours)
        self.queued = gauge("queued_pictures", "Pictures waiting for the engine", **ours)
        self.open_calls = gauge("open_calls", "Calls in progress", ["kind"], **ours)
        self.memory = gauge("memory_bytes", "Counted against the memory budget", **ours)
        self.workers = gauge("workers", "Worker processes that are ready", **ours)
        self.calls = counter("calls", "Ended calls", ["method", "outcome", "tenant"], **ours)
        self._info = prometheus.Info("build", "The server, its bundle and its back end", **ours)
        self._pictures = counter("pictures", "Answered pictures", ["outcome", "tenant"], **ours)
        self._faces = counter("faces", "Faces found", ["status", "reason"], **ours)
        self._batch_size = histogram("batch_size", "Pictures in a batch", buckets=_SIZES, **ours)
        timed = {"buckets": _SECONDS, **ours}
        self._batch = histogram("batch_seconds", "The engine's time for a batch", **timed)
        self._stage = histogram("stage_seconds", "A picture's time by stage", ["stage"], **timed)
        self._picture = histogram("picture_seconds", "From arrival to result", **timed)
        # A series that first appears at 1 shows no increase, so an alert would miss it.
        for outcome in ("ok", *(cause.name.lower() for cause in Cause)):
            self._pictures.labels(outcome, "")
        self._faces.labels(Status.MASKED, Reason.MODEL_FAULT)
        self.registry.register(self)

    def announce(self, version: str, info: EngineInfo) -> None:
        self._info.info(
            {
                "version": version,
                "bundle": info.bundle_name,
                "bundle_version": info.bundle_version,
                "backend": info.backend,
            }
        )

    def count_batch(self, size: int, took_ms: float) -> None:
        self._batch_size.observe(size)
        self._batch.observe(took_ms / 1000)

    def count_result(self, result: Result, timings_ms: Mapping[str, float], all_ms: float) -> None:
        for face in result.faces:
            self._faces.labels(face.status, face.reason or "").inc()
        self._picture.observe(all_ms / 1000)
        for stage, duration_ms in timings_ms.items():
            self._stage.labels(stage).observe(duration_ms / 1000)

    def count_answer(self, outcome: Outcome, tenant: str) -> None:
        refused = isinstance(outcome, Refusal) and outcome.cause.name.lower()
        self._pictures.labels(refused or "ok", tenant).inc()

    def collect(self) -> Iterable[prometheus.Metric]:
        """For `registry`, which shows this process's metrics with those of any workers added."""
        families = add_up(self.own.collect(), self.of_workers())
        for sample in (sample for family in families for sample in family.samples):
            if sample.labels.get("tenant") == "":
                del sample.labels["tenant"]
        return families


def add_up(
    first: Iterable[prometheus.Metric], more: Iterable[prometheus.Metric]
) -> list[prometheus.Metric]:
    """Sums samples of the same name and labels. Moments and limits keep their first value."""
    families: dict[str, prometheus.Metric] = {}
    values: dict[tuple[str, str, tuple], float] = {}
    for family in (*first, *more):
        families.setdefault(
            family.name, prometheus.Metric(family.name, family.documentation, family.type)
        )
        for sample in family.samples:
            key = family.name, sample.name, tuple(sample.labels.items())
            if key not in values or not sample.name.endswith(_NOT_SUMMED):
                values[key] = values.get(key, 0.0) + sample.value
    for (family_name, name, labels), value in values.items():
        families[family_name].add_sample(name, dict(labels), value)
    return list(families.values())
