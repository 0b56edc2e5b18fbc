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
from tritonclient.utils import InferenceServerException

from sfumato.benchmarks.speed.load import Answer
from sfumato.pipeline import Engine, Stream

_HOST, _MODEL = "127.0.0.1", "sfumato"


def serve(bundle: str | None, parent: Connection) -> None:
    """Sends its gRPC port when ready, and stops when the parent's end of the pipe closes."""
    from pytriton.model_config import DynamicBatcher, ModelConfig, QueuePolicy, Tensor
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
        # Its nearest to live delivery: one frame may wait, and later ones are refused.
        queue = DynamicBatcher(default_queue_policy=QueuePolicy(max_queue_size=1))
        model = ModelConfig(max_batch_size=1, batcher=queue)
        triton.bind(_MODEL, infer, [jpeg], outputs, config=model)
        triton.run()
        parent.send(grpc_port)
        with suppress(EOFError):
            parent.recv()


def _tensor(data: bytes) -> np.ndarray:
    return np.frombuffer(data, np.uint8)[None]


class TritonLink:
    def __init__(self, client: triton_grpc.InferenceServerClient) -> None:
        self._client = client
        self._calls: deque[asyncio.Task[Any]] = deque()

    async def send(self, jpeg: bytes) -> None:
        request = triton_grpc.InferInput("jpeg", [1, len(jpeg)], "UINT8")
        request.set_data_from_numpy(_tensor(jpeg))
        self._calls.append(asyncio.create_task(self._client.infer(_MODEL, [request])))

    async def receive(self) -> Answer:
        try:
            reply = await self._calls.popleft()
        except InferenceServerException as error:
            if "maximum queue size" not in str(error):
                raise
            return Answer(outcome="dropped")
        return Answer(**json.loads(reply.as_numpy("answer").tobytes()))


async def call(port: int, given: argparse.Namespace) -> None:
    async with triton_grpc.InferenceServerClient(f"{_HOST}:{port}") as client:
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
