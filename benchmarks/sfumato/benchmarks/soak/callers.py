"""The clients of a soak run: cameras, a file, a stalled reader, and cancelled streams."""

import asyncio
import contextlib
import io
import math
import random
import time
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

import grpc
import numpy as np
from PIL import Image

from sfumato import clients
from sfumato.benchmarks.soak.verdict import Reader, Record
from sfumato.benchmarks.speed.link import ClientLink
from sfumato.benchmarks.speed.load import Answer, Load, drive
from sfumato.clients import AsyncClient, Options, Retry
from sfumato.media.codec import encode_image
from sfumato.v1 import sfumato_pb2 as pb
from sfumato.v1.sfumato_pb2_grpc import SfumatoServiceStub

FRAMES = 32
_WIDTH, _HEIGHT = 640, 480
_BITS, _BLOCK = 16, 32
_RETRY = Retry(max_delay_s=0.25, give_up_s=300)
OWN_CONNECTION = (
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_reconnect_backoff_ms", 250),
    # Keeps the receive window small, so that a stall begins at once however slow the server is.
    ("grpc.http2.bdp_probe", 0),
)


def make_clip(portrait: np.ndarray, client: int) -> list[bytes]:
    """JPEG frames of a swaying face. Blocks along the bottom spell out the client and the frame."""
    frames = []
    for index in range(FRAMES):
        canvas = np.full((_HEIGHT, _WIDTH, 3), 120, np.uint8)
        x = 192 + round(24 * math.sin(2 * math.pi * index / FRAMES))
        canvas[24:280, x : x + 256] = portrait
        bits = (client * FRAMES + index) >> np.arange(_BITS) & 1
        canvas[-_BLOCK:, : _BITS * _BLOCK] = 255 * bits.repeat(_BLOCK)[:, None]
        frames.append(encode_image(canvas, "jpeg"))
    return frames


def read_stamp(jpeg: bytes) -> tuple[int, int]:
    """The client and frame that a picture came from."""
    image = Image.open(io.BytesIO(jpeg))
    image.draft("L", (_WIDTH // 8, _HEIGHT // 8))
    step = _BLOCK // 8
    bits = np.asarray(image)[-step // 2, step // 2 :: step][:_BITS] > 127
    return divmod(int(bits @ (1 << np.arange(_BITS))), FRAMES)


class _StampedLink(ClientLink):
    """Also checks that each picture that comes back is the one that was sent."""

    def __init__(self, client: AsyncClient, number: int, live: bool) -> None:
        super().__init__(client, Options(output="frame"), live, f"soak-{number}")
        self.connections = 0
        self._sent: deque[bytes] = deque()

    async def send(self, jpeg: bytes) -> None:
        self._sent.append(jpeg)
        await super().send(jpeg)

    def count(self, answer: clients.Answer) -> Answer:
        sent, self.connections = self._sent.popleft(), answer.connection
        frame = answer.result and answer.result.frame
        if frame and read_stamp(frame.data) != read_stamp(sent):
            return Answer(outcome="crossed")
        return super().count(answer)


async def read_stream(target: str, number: int, clip: list[bytes], load: Load) -> Reader:
    """A camera, or where the load has no rate a lossless stream. It outlasts a restart."""
    async with AsyncClient(target, retry=_RETRY) as client:
        link = _StampedLink(client, number, load.rate is not None)
        async with contextlib.aclosing(link.answers):
            samples = await drive([link], clip, replace(load, seed=number, warm_up=0))
    return Reader(load.rate is not None, link.connections, samples)


async def never_read(target: str, clip: list[bytes], rate_per_s: float) -> None:
    """Sends until it is cancelled. Raw replies fill gRPC's buffers soon."""
    request = _request(clip[0], encoding=pb.ENCODING_RAW)
    async with _stub(target) as stub:
        call = stub.ProtectStream(wait_for_ready=True)
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
            while True:
                await call.write(request)
                await asyncio.sleep(1 / rate_per_s)


async def cancel_streams(target: str, clip: list[bytes], until: float, record: Record) -> None:
    """Most are cancelled with frames queued, and one in twenty after its first answer."""
    pick, request = random.Random(0), _request(clip[0])
    async with _stub(target) as stub:
        while (left := record.cancels_wanted - record.cancels) and time.monotonic() < until:
            call = stub.ProtectStream(wait_for_ready=True)
            with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
                await call.write(request)
                await call.write(request)
                await (asyncio.sleep(pick.uniform(0.002, 0.02)) if left % 20 else call.read())
                record.cancels += call.cancel()
            await asyncio.sleep(0.8 * (until - time.monotonic()) / (left + 1))


@contextlib.asynccontextmanager
async def _stub(target: str) -> AsyncIterator[Any]:
    async with grpc.aio.insecure_channel(target, OWN_CONNECTION) as channel:
        yield SfumatoServiceStub(channel)


def _request(jpeg: bytes, **options: Any) -> pb.ProtectStreamRequest:
    return pb.ProtectStreamRequest(
        image=pb.Image(encoded=jpeg),
        options=pb.Options(output=pb.OUTPUT_FRAME, **options),
        settings=pb.StreamSettings(delivery=pb.DELIVERY_LIVE),
    )
