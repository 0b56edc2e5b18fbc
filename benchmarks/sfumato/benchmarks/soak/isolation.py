"""Callers that could hurt others, one after another, each beside a camera."""

import asyncio
import multiprocessing
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import cv2
import grpc
import numpy as np

from sfumato import clients
from sfumato.benchmarks.child import ChildServer
from sfumato.benchmarks.soak.callers import OWN_CONNECTION
from sfumato.benchmarks.soak.verdict import STALL_SLACK_S, Disturbance
from sfumato.benchmarks.speed import machine
from sfumato.benchmarks.speed.link import open_link
from sfumato.benchmarks.speed.load import to_and_fro
from sfumato.media.codec import encode_image
from sfumato.v1 import sfumato_pb2 as pb

STALL_S = 10.0
_METHODS = "/sfumato.v1.SfumatoService/Protect"
_RAW_FRAME = pb.Options(output=pb.OUTPUT_FRAME, encoding=pb.ENCODING_RAW)
_CAMERA_GAP_S = 0.1

Case = Callable[[str, np.ndarray], bool]
"""Takes the server's address and a portrait, and says whether it was answered as it should be."""


def _crowd(target: str, portrait: np.ndarray) -> bool:
    grid = np.tile(cv2.resize(portrait, (160, 160), interpolation=cv2.INTER_AREA), (10, 14, 1))
    with clients.Client(target, timeout_s=600) as client:
        return len(client.protect(grid, clients.Options(output="frame")).faces) >= 140


def _huge_request(target: str, portrait: np.ndarray) -> bool:
    with clients.Client(target, timeout_s=600) as client:
        return bool(client.protect(_scene(portrait, 8000, 6000)).faces)


def _raw_4k_streams(target: str, portrait: np.ndarray) -> bool:
    pixels = pb.RawImage(width=3840, height=2160, pixels=_scene(portrait, 3840, 2160).tobytes())
    frames = [_frame(pb.Image(raw=pixels))] * 4

    def stream(_: int) -> bool:
        with _channel(target) as channel:
            call = channel.stream_stream(f"{_METHODS}Stream")(iter(frames))
            statuses = [pb.ProtectStreamResponse.FromString(reply).status for reply in call]
        return statuses == [pb.FRAME_STATUS_OK] * len(frames)

    with ThreadPoolExecutor(40) as pool:
        return all(pool.map(stream, range(40)))


def _deaf_streams(target: str, portrait: np.ndarray) -> bool:
    """A hang-up shows as UNAVAILABLE."""
    frames = [_frame(pb.Image(encoded=encode_image(_scene(portrait, 10_000, 7900), "jpeg")))] * 8

    def stream(_: int) -> bool:
        lost = threading.Event()
        with _channel(target) as channel:
            call = channel.stream_stream(f"{_METHODS}Stream")(iter(frames))
            call.add_done_callback(lambda _: lost.set())
            return lost.wait(600) and call.code() is grpc.StatusCode.UNAVAILABLE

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


CASES: dict[str, Case] = {
    "a still of 140 faces": _crowd,
    "a request of 144 MB": _huge_request,
    "40 lossless streams of raw 4K": _raw_4k_streams,
    "five 79 MP streams, never read": _deaf_streams,
    "256 stalled uploads": _stalled_uploads,
}


async def disturb(
    server: ChildServer, name: str, portrait: np.ndarray, clip: list[bytes]
) -> Disturbance:
    """The case runs in a process of its own, so that its copying cannot hold up the camera."""
    frames, options = to_and_fro(clip), clients.Options(output="frame")
    async with open_link({"target": server.target}, options, True, "bystander") as camera:

        async def protected_frame() -> bool:
            await camera.send(next(frames))
            return (await camera.receive()).protected > 0

        await protected_frame()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            case = pool.submit(CASES[name], server.target, portrait)
            times = [time.monotonic()]
            while not case.done():
                await asyncio.sleep(_CAMERA_GAP_S)
                if await protected_frame():
                    times.append(time.monotonic())
            gap_s = float(np.diff([*times, time.monotonic()]).max())
    served = case.exception() is None and case.result()
    return Disturbance(name, served, gap_s, machine.peak_memory_mb(server.pid) or np.inf)


def _scene(portrait: np.ndarray, width: int, height: int) -> np.ndarray:
    scene = np.full((height, width, 3), 120, np.uint8)
    scene[500:1524, 500:1524] = cv2.resize(portrait, (1024, 1024))
    return scene


def _frame(image: pb.Image) -> bytes:
    return pb.ProtectStreamRequest(image=image, options=_RAW_FRAME).SerializeToString()


def _channel(target: str) -> grpc.Channel:
    return grpc.insecure_channel(target, (*OWN_CONNECTION, ("grpc.max_receive_message_length", -1)))
