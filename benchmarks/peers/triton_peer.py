"""Our pipeline, tracks and all, served by Triton on loopback and called through its gRPC API."""

import argparse
import asyncio
import json
import multiprocessing
import socket
from contextlib import ExitStack, suppress
from dataclasses import asdict
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from harness import arguments, measure, protect_jpeg
from tritonclient.grpc import aio as triton_grpc

from sfumato.benchmarks.speed.load import Answer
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
    """For closed loop with one frame in flight."""

    def __init__(self, client: triton_grpc.InferenceServerClient) -> None:
        self._client, self._jpeg = client, b""

    async def send(self, jpeg: bytes) -> None:
        self._jpeg = jpeg

    async def receive(self) -> Answer:
        request = triton_grpc.InferInput("jpeg", [len(self._jpeg)], "UINT8")
        request.set_data_from_numpy(_tensor(self._jpeg))
        reply = await self._client.infer(_MODEL, [request])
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
