"""Callers that could hurt others, one after another, each beside a camera."""

import asyncio
import math
import multiprocessing
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import cv2
import grpc
import numpy as np

from sfumato import clients
from sfumato.benchmarks.child import ChildServer
from sfumato.benchmarks.soak.callers import OWN_CONNECTION
from sfumato.benchmarks.soak.verdict import GAP_S, STALL_SLACK_S, Disturbance
from sfumato.benchmarks.speed import machine
from sfumato.benchmarks.speed.link import open_link
from sfumato.benchmarks.speed.load import to_and_fro
from sfumato.media.codec import encode_image
from sfumato.v1 import sfumato_pb2 as pb

STALL_S = 10.0
_METHODS = "/sfumato.v1.SfumatoService/Protect"
_RAW_FRAME = pb.Options(output=pb.OUTPUT_FRAME, encoding=pb.ENCODING_RAW)
_CAMERA_GAP_S = 0.1


class Case(NamedTuple):
    """`run` takes the server's address and a portrait, and says whether it was rightly answered."""

    name: str
    run: Callable[[str, np.ndarray], bool]
    allowed_gap_s: float


def _crowd(target: str, portrait: np.ndarray) -> bool:
    grid = np.tile(cv2.resize(portrait, (160, 160), interpolation=cv2.INTER_AREA), (10, 14, 1))
    with clients.Client(target, timeout_s=600) as client:
        return len(client.protect(grid, clients.Options(output="frame")).faces) >= 140


def _raw_4k_streams(target: str, portrait: np.ndarray) -> bool:
    pixels = pb.RawImage(width=3840, height=2160, pixels=_scene_4k(portrait).tobytes())
    frames = [_frame(pb.Image(raw=pixels))] * 4

    def stream(_: int) -> bool:
        with _channel(target) as channel:
            call = channel.stream_stream(f"{_METHODS}Stream")(iter(frames))
            statuses = [pb.ProtectStreamResponse.FromString(reply).status for reply in call]
        return statuses == [pb.FRAME_STATUS_OK] * len(frames)

    with ThreadPoolExecutor(40) as pool:
        return all(pool.map(stream, range(40)))


def _deaf_streams(target: str, portrait: np.ndarray) -> bool:
    """A stream's status comes after its responses, so these begin to read long after a stall."""
    frames = [_frame(pb.Image(encoded=encode_image(_scene_4k(portrait), "jpeg")))] * 16

    def stream(_: int) -> bool:
        with _channel(target) as channel:
            call = channel.stream_stream(f"{_METHODS}Stream")(iter(frames))
            time.sleep(STALL_S + 2 * STALL_SLACK_S)
            with suppress(grpc.RpcError):
                deque(call, 0)
            return call.code() is grpc.StatusCode.ABORTED

    with ThreadPoolExecutor(5) as pool:
        return all(pool.map(stream, range(5)))


def _stalled_uploads(target: str, portrait: np.ndarray) -> bool:
    over = threading.Event()
    with _channel(target) as channel:
        protect, timeout_s = channel.stream_unary(_METHODS), STALL_S + STALL_SLACK_S
        calls = [protect.future(iter(over.wait, True), timeout_s) for _ in range(256)]
        codes = {call.code() for call in calls}
        over.set()
    with clients.Client(target, retry=clients.Retry(give_up_s=0)) as client:
        return codes == {grpc.StatusCode.ABORTED} and bool(client.protect(portrait).faces)


CASES = {
    "crowd": Case("a still of 140 faces", _crowd, GAP_S),
    "4k": Case("40 lossless streams of raw 4K", _raw_4k_streams, math.inf),
    "unread": Case("five raw 4K streams, never read", _deaf_streams, math.inf),
    "uploads": Case("256 stalled uploads", _stalled_uploads, GAP_S),
}


async def disturb(
    server: ChildServer, case: Case, portrait: np.ndarray, clip: list[bytes]
) -> Disturbance:
    """The case runs in a process of its own, so that its copying cannot hold up the camera."""
    frames, options = to_and_fro(clip), clients.Options(output="frame")
    async with open_link({"target": server.target}, options, True, "bystander") as camera:

        async def protected_frame() -> bool:
            await camera.send(next(frames))
            return (await camera.receive()).protected > 0

        await protected_frame()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            caller = pool.submit(case.run, server.target, portrait)
            times = [time.monotonic()]
            while not caller.done():
                await asyncio.sleep(_CAMERA_GAP_S)
                if await protected_frame():
                    times.append(time.monotonic())
            gap_s = float(np.diff([*times, time.monotonic()]).max())
    served = caller.exception() is None and caller.result()
    peak_mb = machine.peak_memory_mb(server.pid) or math.inf
    return Disturbance(case.name, served, gap_s, peak_mb, case.allowed_gap_s)


def _scene_4k(portrait: np.ndarray) -> np.ndarray:
    scene = np.full((2160, 3840, 3), 120, np.uint8)
    scene[500:1524, 500:1524] = cv2.resize(portrait, (1024, 1024))
    return scene


def _frame(image: pb.Image) -> bytes:
    return pb.ProtectStreamRequest(image=image, options=_RAW_FRAME).SerializeToString()


def _channel(target: str) -> grpc.Channel:
    return grpc.insecure_channel(target, (*OWN_CONNECTION, ("grpc.max_receive_message_length", -1)))
