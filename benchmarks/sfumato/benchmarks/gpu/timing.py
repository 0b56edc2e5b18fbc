"""Times one engine: each graph, the pipeline in batches, and the server around it."""

import asyncio
import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import numpy as np

from sfumato import clients
from sfumato.benchmarks.speed.link import open_link
from sfumato.benchmarks.speed.load import Load, drive
from sfumato.benchmarks.speed.summary import summarise
from sfumato.media.codec import encode_image
from sfumato.pipeline import Stream
from sfumato.pipeline.engine import Engine
from sfumato.pipeline.job import Job
from sfumato.pipeline.options import Options, Output
from sfumato.pipeline.results import Result, Status
from sfumato.runtime.parity import Reference, in_order
from sfumato.server import local_server

Figures = dict[str, Any]
_DETECTOR_720P = (576, 1024)


def camera_frame(portrait: np.ndarray) -> np.ndarray:
    """720p, with one 256 px portrait in the middle."""
    frame = np.full((720, 1280, 3), 128, np.uint8)
    frame[232:488, 512:768] = portrait
    return frame


def _median_ms(call: Callable[[], object], seconds: float) -> float:
    call()
    laps: list[float] = []
    while len(laps) < 3 or sum(laps) < seconds:
        start = time.perf_counter()
        call()
        laps.append(time.perf_counter() - start)
    return 1000 * float(np.median(laps))


def time_graphs(engine: Engine, batches: Sequence[int], seconds: float) -> Iterator[Figures]:
    """From inputs on the device until the outputs are there, with `seconds` for all graphs."""
    backend, reference, graphs = engine.backend, Reference(engine.bundle), in_order(engine.bundle)
    fence = backend.upload(np.zeros((1, 1), np.float32))

    def run(graph: str, inputs: dict[str, Any]) -> None:
        backend.run(graph, inputs)
        backend.download(fence)

    for graph in graphs:
        probe = reference.probe(graph, _DETECTOR_720P)
        for batch in batches if graph in backend.graphs else ():
            inputs = {
                n: backend.upload(t[np.arange(batch) % len(t)]) for n, t in probe.inputs.items()
            }
            ms = _median_ms(partial(run, graph, inputs), seconds / len(graphs))
            yield {"graph": graph, "batch": batch, "ms": ms, "rows_per_s": 1000 * batch / ms}


def time_pipeline(
    engine: Engine, portrait: np.ndarray, batches: Sequence[int], seconds: float
) -> Iterator[Figures]:
    """From arrays to arrays. Only protected faces count.

    "streams" are 720p frames, whose tracks reuse their virtual faces, and "frames" the same in
    `frame` output. "crops" are aligned stills, which need no detector but every other network.
    """
    frame = camera_frame(portrait)
    results: list[Any] = []

    def process(jobs: list[Job]) -> None:
        results[:] = engine.process(jobs)

    for batch in batches:
        for load, jobs in (
            ("streams", [Job(frame, stream=Stream()) for _ in range(batch)]),
            ("frames", [Job(frame, Options(output=Output.FRAME), Stream()) for _ in range(batch)]),
            ("crops", [Job(portrait, aligned=True)] * batch),
        ):
            ms = _median_ms(partial(process, jobs), seconds)
            faces = [
                face for result in results if isinstance(result, Result) for face in result.faces
            ]
            protected = sum(face.status is Status.PROTECTED for face in faces)
            yield {
                "load": load,
                "batch": batch,
                "ms": ms,
                "protected": protected,
                "faces_per_s": 1000 * protected / ms,
            }


async def _drive(address: str, jpeg: bytes, load: Load, output: str) -> Figures:
    options = clients.Options(output=output)
    async with AsyncExitStack() as stack:
        links = [
            await stack.enter_async_context(
                open_link({"target": address}, options, False, f"check-{number}")
            )
            for number in range(load.streams)
        ]
        return summarise(await drive(links, [jpeg], load), load)


def _offer(address: str, jpeg: bytes, load: Load, output: str) -> Figures:
    return asyncio.run(_drive(address, jpeg, load, output))


def time_server(
    engine: Engine, portrait: np.ndarray, streams: Sequence[int], seconds: float, output: Output
) -> Iterator[Figures]:
    """720p JPEG through gRPC, with the clients in a process of their own."""
    jpeg = encode_image(camera_frame(portrait), "jpeg")
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as cameras,
        local_server(engine) as server,
    ):
        for count in streams:
            load = Load(streams=count, duration_s=seconds, warm_up=3)
            figures = cameras.submit(_offer, server.address, jpeg, load, output.value).result()
            yield {"streams": count, "output": output.value, **figures}
