"""Our pipeline, tracks and all, served by Triton on loopback and called through its gRPC API."""

import argparse
import asyncio
import json
import multiprocessing
import socket
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import asdict
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from harness import arguments, measure, protect_jpeg
from tritonclient.grpc import aio as triton_grpc

from sfumato import clients
from sfumato.benchmarks.speed.duel import compare_turns, take_turns
from sfumato.benchmarks.speed.link import open_link
from sfumato.benchmarks.speed.load import Answer, Load
from sfumato.benchmarks.speed.scene import jpeg_frames
from sfumato.benchmarks.speed.summary import Figures
from sfumato.pipeline import Engine, Stream

_HOST, _MODEL = "127.0.0.1", "sfumato"


def serve(bundle: str | None, parent: Connection) -> None:
    """Sends its gRPC port when ready, and stops when the parent's end of the pipe closes."""
    from pytriton.model_config import ModelConfig, Tensor
    from pytriton.triton import Triton, TritonConfig

    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server((_HOST, 0))) for _ in range(2)]
        grpc_port, http_port = (probe.getsockname()[1] for probe in probes)
    # Triton listens on every interface unless each endpoint is told otherwise.
    config = TritonConfig(
        grpc_address=_HOST,
        grpc_port=grpc_port,
        http_address=_HOST,
        http_port=http_port,
        allow_metrics=False,
        metrics_address=_HOST,
    )
    with Engine(bundle, "cpu") as engine, Triton(config=config) as triton:
        engine.warm_up()
        stream = Stream("bench-0")

        def infer(requests: list[Any]) -> list[dict[str, np.ndarray]]:
            replies = (protect_jpeg(engine, r["jpeg"].tobytes(), stream) for r in requests)
            return [
                {"frame": _tensor(jpeg), "answer": _tensor(json.dumps(asdict(answer)).encode())}
                for jpeg, answer in replies
            ]

        jpeg, *outputs = (
            Tensor(name=n, dtype=np.uint8, shape=(-1,)) for n in ("jpeg", "frame", "answer")
        )
        triton.bind(_MODEL, infer, [jpeg], outputs, config=ModelConfig(batching=False))
        triton.run()
        parent.send(grpc_port)
        with suppress(EOFError):
            parent.recv()


def _tensor(data: bytes) -> np.ndarray:
    return np.frombuffer(data, np.uint8)


class TritonLink:
    """Live delivery, done by the caller: one frame is in flight, and only the newest waits.

    Triton's own bounded queue served a sixth of its capacity when it was full.
    """

    def __init__(self, client: triton_grpc.InferenceServerClient) -> None:
        self._client, self._turn, self._sent = client, asyncio.Lock(), 0
        self._calls: deque[asyncio.Task[Answer]] = deque()

    async def send(self, jpeg: bytes) -> None:
        self._sent += 1
        self._calls.append(asyncio.create_task(self._call(jpeg, self._sent)))

    async def receive(self) -> Answer:
        return await self._calls.popleft()

    async def _call(self, jpeg: bytes, number: int) -> Answer:
        async with self._turn:
            if number < self._sent:
                return Answer(outcome="dropped")
            request = triton_grpc.InferInput("jpeg", [len(jpeg)], "UINT8")
            request.set_data_from_numpy(_tensor(jpeg))
            reply = await self._client.infer(_MODEL, [request])
        return Answer(**json.loads(reply.as_numpy("answer").tobytes()))


async def duel(peer: TritonLink, given: argparse.Namespace) -> None:
    """First in closed loop, and then at each of `--loads` times Sfumato's rate in that.

    Both callers keep one frame in flight and drop the rest. In a last run at the highest load,
    Sfumato's sends every frame, and leaves the dropping to the server.
    """
    frames, options = jpeg_frames(given.input), clients.Options(output="frame")

    async def at(rate: float | None, window: int | None = 1) -> Figures:
        load = Load(rate=rate, duration_s=given.duration, warm_up=given.warm_up)
        async with open_link({"target": given.against}, options, True, "bench-0", window) as ours:
            return compare_turns(*await take_turns(ours, peer, frames, load))

    points = {"closed loop": await at(None)}
    capacity, most = points["closed loop"]["ours"]["frames_per_s"], max(given.loads)
    for share in given.loads:
        points[f"{share:g}"] = await at(share * capacity)
    points[f"{most:g}, every frame sent"] = await at(most * capacity, None)
    given.json.write_text(json.dumps(points))


async def call(port: int, given: argparse.Namespace) -> None:
    async with triton_grpc.InferenceServerClient(f"{_HOST}:{port}") as client:
        if given.against:
            await duel(TritonLink(client), given)
        else:
            await measure(TritonLink(client), given, "nvidia-pytriton", "tritonclient")


def main() -> None:
    given = arguments()
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    server = context.Process(target=serve, args=(given.bundle, theirs))
    server.start()
    theirs.close()
    try:
        asyncio.run(call(ours.recv(), given))
    finally:
        ours.close()
        server.join()


if __name__ == "__main__":
    main()
