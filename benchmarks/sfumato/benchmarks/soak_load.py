"""The clients of a soak run: cameras, a file, a stalled reader, and cancelled streams."""

import asyncio
import contextlib
import io
import math
import random
import time
from collections.abc import AsyncIterator
from typing import Any

import grpc
import numpy as np
from PIL import Image

from sfumato.benchmarks.soak_verdict import Reader, Record, Sample
from sfumato.clients import Answer, AsyncClient, Frame, Options, Retry, StreamOptions
from sfumato.media.codec import encode_image
from sfumato.v1 import sfumato_pb2 as pb
from sfumato.v1.sfumato_pb2_grpc import SfumatoServiceStub

FRAMES = 32
_WIDTH, _HEIGHT = 640, 480
_BITS, _BLOCK = 16, 32
_RETRY = Retry(max_delay_s=0.25, give_up_s=300)
_OWN_CONNECTION = (
    ("grpc.use_local_subchannel_pool", 1),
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


async def read_stream(
    target: str, client: int, clip: list[bytes], until: float, rate_per_s: float | None = None
) -> Reader:
    """A camera at a fixed rate, or without one a lossless stream that goes as fast as it may."""
    reader = Reader(live=rate_per_s is not None)
    start = time.monotonic() + random.Random(client).random() / (rate_per_s or math.inf)

    async def frames() -> AsyncIterator[Frame]:
        # Age counts from the planned time, so a late sender cannot hide a slow server.
        while (at := start + reader.sent / rate_per_s if rate_per_s else time.monotonic()) < until:
            await asyncio.sleep(at - time.monotonic())
            reader.sent += 1
            yield Frame(clip[(reader.sent - 1) % FRAMES], timestamp_s=at)

    # A camera's window is wide so that the whole load reaches the server.
    delivery = StreamOptions(live=reader.live, window=256 if reader.live else 4)
    async with AsyncClient(target, retry=_RETRY) as link:
        async for answer in link.stream(frames(), Options(output="frame"), delivery):
            assert answer.timestamp_s is not None
            outcome = _outcome(answer, client)
            reader.samples.append(
                Sample(answer.frame_id, answer.timestamp_s, time.monotonic(), outcome)
            )
            reader.connections = answer.connection
    return reader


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
    async with grpc.aio.insecure_channel(target, _OWN_CONNECTION) as channel:
        yield SfumatoServiceStub(channel)


def _request(jpeg: bytes, **options: Any) -> pb.ProtectStreamRequest:
    return pb.ProtectStreamRequest(
        image=pb.Image(encoded=jpeg),
        options=pb.Options(output=pb.OUTPUT_FRAME, **options),
        settings=pb.StreamSettings(delivery=pb.DELIVERY_LIVE),
    )


def _outcome(answer: Answer, client: int) -> str:
    if answer.result is None or answer.result.frame is None:
        return answer.error.reason if answer.error else "empty"
    if read_stamp(answer.result.frame.data) != (client, answer.frame_id % FRAMES):
        return "crossed"
    protected = any(face.status == "protected" for face in answer.result.faces)
    return "protected" if protected else "unprotected"
