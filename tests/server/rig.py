"""A real server on loopback, and plain stubs to talk to it."""

import queue
import time
from contextlib import ExitStack, contextmanager

import grpc
from google.rpc import error_details_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_status import rpc_status

from sfumato.server import local_server
from sfumato.v1 import sfumato_pb2 as pb
from sfumato.v1.sfumato_pb2_grpc import SfumatoServiceStub
from tests.server.toys import PATIENCE_S, ToyEngine, eventually, frame, picture, raw

LIVE = pb.StreamSettings(delivery=pb.DELIVERY_LIVE)


class Rig:
    def __init__(self, server, engine, channel, stop):
        self.stop = stop
        self.server = server
        self.address = server.address
        self.engine = engine
        self.channel = channel
        self.stub = SfumatoServiceStub(channel)

    def protect(self, image=1, metadata=None, **options):
        image = raw(picture(image)) if isinstance(image, int) else image
        request = pb.ProtectRequest(image=image, options=pb.Options(**options))
        return self.stub.Protect(request, timeout=PATIENCE_S, metadata=metadata).result

    def stream(self, requests):
        return list(self.stub.ProtectStream(iter(requests), timeout=PATIENCE_S))

    def info(self, metadata=None, **options):
        request = pb.GetServerInfoRequest(options=options or None)
        return self.stub.GetServerInfo(request, timeout=PATIENCE_S, metadata=metadata)

    def open(self):
        return Call(self.stub)

    def open_streams(self, count):
        """Waits until the server has these, and no others."""
        eventually(lambda: not self.metric("open_calls", kind="streams"))
        calls = [self.open() for _ in range(count)]
        eventually(lambda: self.metric("open_calls", kind="streams") == count)
        return calls

    def metric(self, name, **labels):
        return metric(self.server, name, **labels)


class Call:
    """A stream that is fed by hand."""

    def __init__(self, stub, timeout_s=PATIENCE_S, metadata=None):
        self._requests = queue.SimpleQueue()
        self.responses = stub.ProtectStream(
            iter(self._requests.get, None), timeout=timeout_s, metadata=metadata
        )
        self.responses.add_done_callback(lambda _: self._requests.put(None))

    def send(self, *requests):
        for request in requests:
            self._requests.put(request)
        return self

    def finish(self):
        self._requests.put(None)
        return list(self.responses)


@contextmanager
def rig(engine=None, **settings):
    engine = engine or ToyEngine(secret=settings.get("secret", b"toy"))
    with ExitStack() as stack:
        server = stack.enter_context(local_server(engine, **settings))
        channel = grpc.insecure_channel(server.address)
        try:
            yield Rig(server, engine, channel, stack.close)
        finally:
            channel.close()
            if isinstance(engine, ToyEngine):
                engine.running.set()


def metric(server, name, **labels):
    return server.metrics.get_sample_value(f"sfumato_{name}", labels) or 0


def bearer(token):
    return [("authorization", f"Bearer {token}")]


def health(channel):
    stub = health_pb2_grpc.HealthStub(channel)
    status = stub.Check(health_pb2.HealthCheckRequest(), timeout=PATIENCE_S).status
    return health_pb2.HealthCheckResponse.ServingStatus.Name(status)


def refusal(call, *arguments, **options):
    """The code, ErrorInfo reason and message with which a call fails."""
    try:
        call(*arguments, **options)
    except grpc.RpcError as error:
        info = error_details_pb2.ErrorInfo()
        if status := rpc_status.from_call(error):
            status.details[0].Unpack(info)
        return error.code().name, info.reason, error.details()
    raise AssertionError("the call succeeded")


def statuses(responses):
    return [pb.FrameStatus.Name(response.status).rpartition("_")[2] for response in responses]


def hold_engine(toy):
    """Leaves the engine in the middle of a batch of its own."""
    toy.engine.running.clear()
    before = len(toy.engine.batches)
    call = toy.open().send(frame(0))
    eventually(lambda: len(toy.engine.batches) > before)
    return call


@contextmanager
def idle_stream(address, request, metadata=None):
    """Checks that a stream which pings every six seconds outlasts the block and four pings."""
    pings = [("grpc.keepalive_time_ms", 6_000), ("grpc.http2.max_pings_without_data", 0)]
    with grpc.insecure_channel(address, pings) as channel:
        call = Call(SfumatoServiceStub(channel), None, metadata).send(request)
        next(call.responses)
        since = time.monotonic()
        yield
        # Under gRPC's default policy, the third ping would end the connection.
        time.sleep(max(0, since + 26 - time.monotonic()))
        assert statuses(call.send(request).finish()) == ["OK"]
