"""OpenTelemetry spans: one for a call, one for each of its pictures, and one for each stage.

A picture's spans are made from the timings in its response. So only the process that holds the
port exports any, and the engine's thread does nothing for them.
"""

import logging
import os
import time
from importlib.metadata import entry_points

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from sfumato.pipeline.errors import InputError
from sfumato.server.calls import Method
from sfumato.v1 import sfumato_pb2 as pb

_log = logging.getLogger(__name__)
_tracer = trace.get_tracer("sfumato")
_SERVICE = pb.DESCRIPTOR.services_by_name["SfumatoService"].full_name
_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


class CallTrace:
    """It records nothing unless the process has a tracer provider."""

    def __init__(self, method: Method, traceparent: str) -> None:
        caller = TraceContextTextMapPropagator().extract({"traceparent": traceparent}, Context())
        self._method = method
        self._span = _tracer.start_span(f"{_SERVICE}/{method}", caller, trace.SpanKind.SERVER)
        self._parent = trace.set_span_in_context(self._span)
        self._wanted = method is not Method.INFO and self._span.is_recording()
        if method is Method.STREAM and trace.get_current_span(caller) is trace.INVALID_SPAN:
            # A camera's call lasts for days, so each frame is a trace, and is sampled by itself.
            self._parent, self._wanted = Context(), self._span.get_span_context().is_valid

    def add_picture(self, response: bytes) -> None:
        if not self._wanted:
            return
        kind = pb.ProtectStreamResponse if self._method is Method.STREAM else pb.ProtectResponse
        if not (result := kind.FromString(response).result).timings:
            return
        end_ns = time.time_ns()
        at_ns = end_ns - round(1e6 * result.server_ms)
        facts = {"sfumato.faces": len(result.faces), "sfumato.batch_size": result.batch_size}
        picture = _tracer.start_span("picture", self._parent, attributes=facts, start_time=at_ns)
        inside = trace.set_span_in_context(picture)
        for timing in result.timings:
            stage = _tracer.start_span(timing.stage, inside, start_time=at_ns)
            stage.end(at_ns := at_ns + round(1e6 * timing.duration_ms))
        picture.end(end_ns)

    def end(self, outcome: str, tenant: str) -> None:
        self._span.set_attributes({"sfumato.outcome": outcome, "sfumato.tenant": tenant})
        if outcome not in ("ok", "cancelled"):
            self._span.set_status(trace.StatusCode.ERROR, outcome)
        self._span.end()


def export_traces() -> None:
    """Gives the process a tracer provider, if the standard variables name a place for spans."""
    if not (names := _exporter_names()):
        return
    installed = entry_points(group="opentelemetry_traces_exporter")
    if missing := [name for name in names if name not in installed.names]:
        # A platform may set these variables for every program, so the server starts anyway.
        hint = f"there is no exporter {missing[0]}: run `pip install '.[otel]'` in a checkout"
        _log.warning("traces_not_exported", extra={"facts": {"message": hint}})
        return

    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": "sfumato"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)
    for name in names:
        provider.add_span_processor(BatchSpanProcessor(installed[name].load()()))
    trace.set_tracer_provider(provider)


def _exporter_names() -> list[str]:
    chosen = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp("ENDPOINT") else "none")
    names = [name for name in chosen.lower().replace(",", " ").split() if name != "none"]
    if "otlp" in names:
        if (protocol := _otlp("PROTOCOL") or "http/protobuf") not in _OTLP_EXPORTERS:
            raise InputError(f"the OTLP protocol must be http/protobuf or grpc, not {protocol!r}")
        names[names.index("otlp")] = _OTLP_EXPORTERS[protocol]
    return names


def _otlp(name: str) -> str | None:
    own, general = f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    return os.environ.get(own) or os.environ.get(general)
