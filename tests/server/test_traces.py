import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise
from unittest.mock import patch

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc

from sfumato.server.telemetry import traces
from sfumato.v1.sfumato_pb2_grpc import SfumatoServiceStub
from tests.server.process import serving
from tests.server.rig import Call, bearer
from tests.server.toys import PATIENCE_S, frame
from tests.server.web import post


@contextmanager
def collector(protocol):
    """Its URL, and the list of the requests that it gets."""
    received = []

    class OverHttp(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.append(otlp.ExportTraceServiceRequest.FromString(body))
            self.send_response(200)
            self.end_headers()

    class OverGrpc(otlp_grpc.TraceServiceServicer):
        def Export(self, request, _):
            received.append(request)
            return otlp.ExportTraceServiceResponse()

    if protocol == "grpc":
        server = grpc.server(ThreadPoolExecutor(1))
        otlp_grpc.add_TraceServiceServicer_to_server(OverGrpc(), server)
        port, stop = server.add_insecure_port("127.0.0.1:0"), lambda: server.stop(0)
        server.start()
    else:
        web = HTTPServer(("127.0.0.1", 0), OverHttp)
        port, stop = web.server_port, lambda: (web.shutdown(), web.server_close())
        threading.Thread(target=web.serve_forever).start()
    try:
        yield f"http://127.0.0.1:{port}", received
    finally:
        stop()


def parent(digit, sampled="01"):
    return f"00-{digit * 32}-{digit * 16}-{sampled}"


@pytest.mark.slow
@pytest.mark.parametrize(("protocol", "workers"), [("", 1), ("grpc", 2)])
def test_a_callers_trace_gets_a_span_for_each_stage(tmp_path, protocol, workers):
    flags = "--http-listen=127.0.0.1:0", f"--workers={workers}"
    with (
        collector(protocol) as (url, received),
        serving(
            tmp_path,
            *flags,
            SFUMATO_TOKENS="acme: hush",
            OTEL_EXPORTER_OTLP_ENDPOINT=url,
            OTEL_EXPORTER_OTLP_PROTOCOL=protocol,
        ) as server,
        grpc.insecure_channel(server.ready()["listen"]) as channel,
    ):
        stub, address = SfumatoServiceStub(channel), server.ready()["http"]
        token = {"Authorization": "Bearer hush", "X_Sfumato_Key": "hush"}
        timings = post(address, "subject_id=hush", traceparent=parent("a"), **token).json["timings"]
        post(address, traceparent=parent("b", sampled="00"), **token)
        post(address, traceparent=parent("c"))
        for traced in ([("traceparent", parent("d"))], [("traceparent", "hush")]):
            Call(stub, metadata=bearer("hush") + traced).send(frame(1), frame(2)).finish()
        server.popen.terminate()
        assert server.popen.wait(PATIENCE_S) == 0
    batches = [batch for request in received for batch in request.resource_spans]
    spans = [span for batch in batches for scope in batch.scope_spans for span in scope.spans]
    assert "hush" not in str(received) + server.output
    assert 'string_value: "sfumato"' in str(batches[0].resource)

    def under(span_id):
        children = (span for span in spans if span.parent_span_id == span_id)
        return sorted(children, key=lambda span: span.start_time_unix_nano)

    (call,), unsampled, (refused,), (stream,) = (under(bytes.fromhex(d * 16)) for d in "abcd")
    assert (call.name, call.trace_id.hex()) == ("sfumato.v1.SfumatoService/Protect", "a" * 32)
    (picture,) = under(call.span_id)
    stages = under(picture.span_id)
    assert [stage.name for stage in stages] == [timing["stage"] for timing in timings]
    for stage, timing in zip(stages, timings, strict=True):
        took_ms = (stage.end_time_unix_nano - stage.start_time_unix_nano) / 1e6
        assert took_ms == pytest.approx(timing["duration_ms"], abs=0.01)
    assert all(a.end_time_unix_nano == b.start_time_unix_nano for a, b in pairwise(stages))
    assert call.start_time_unix_nano < picture.start_time_unix_nano < call.end_time_unix_nano
    assert not unsampled
    assert refused.status.message == "unauthenticated"
    assert [span.name for span in under(stream.span_id)] == ["picture"] * 2
    assert len({span.trace_id for span in under(b"") if span.name == "picture"}) == 2


@pytest.mark.parametrize(
    ("environment", "warns"),
    [
        ({}, False),
        ({"OTEL_SERVICE_NAME": "x"}, False),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "x", "OTEL_TRACES_EXPORTER": "none"}, False),
        ({"OTEL_TRACES_EXPORTER": "absent"}, True),
    ],
)
def test_nothing_is_exported_unless_an_installed_exporter_is_asked_for(environment, warns, caplog):
    with (
        patch.dict(os.environ, environment, clear=True),
        patch.object(traces.trace, "set_tracer_provider") as set_provider,
    ):
        traces.export_traces()
    set_provider.assert_not_called()
    assert ("traces_not_exported" in caplog.text) == warns
