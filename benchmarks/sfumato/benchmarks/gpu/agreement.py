"""Compares a back end's pixel kernels, and the whole pipeline on it, with the CPU."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from sfumato.kernels.candidates import decode
from sfumato.kernels.compose import compose, quantise
from sfumato.kernels.warp import warp
from sfumato.pipeline.engine import Engine
from sfumato.pipeline.job import Job
from sfumato.pipeline.options import Effort, Options, Output
from sfumato.pipeline.results import Result, Status
from sfumato.runtime.backend import Backend
from sfumato.runtime.backends.host import Tensors
from sfumato.runtime.parity import Comparison, Reference, in_order


def _similarity(scale: float, degrees: float, source_xy: Sequence[float], to: float) -> np.ndarray:
    transform = cv2.getRotationMatrix2D(tuple(source_xy), degrees, scale)
    transform[:, 2] += to - np.array(source_xy)
    return transform


def _levels(subject: str, found: np.ndarray, wanted: np.ndarray) -> Iterator[Comparison]:
    """In grey levels. OpenCV rounds a tie in a block's mean upwards, and CUDA to even."""
    errors = np.abs(found.astype(np.float64) - wanted)
    yield Comparison(f"{subject}, worst pixel", float(errors.max()), 2.01)
    yield Comparison(f"{subject}, mean", float(errors.mean()), 0.2)


def compare_pixels(backend: Backend) -> Iterator[Comparison]:
    """On noise, where a slip of a tenth of a pixel shows, and at odd sizes."""
    noise = np.random.default_rng(0)
    frames = [
        noise.integers(0, 256, (*size, 3), np.uint8) for size in ((131, 203), (77, 45), (1, 3))
    ]
    uploaded = [backend.upload(frame) for frame in frames]
    moves = [(1, 0), (0.75, 90), (2.3, -17), (0.5, 0), (0.31, 40), (0.09, 200)]
    for black_border in (False, True):
        views = [(n, _similarity(*move, (40.3, 21.6), 18)) for n in range(3) for move in moves] * 4
        wanted = np.empty((len(views), 3, 37, 51), np.float32)
        for (number, transform), row in zip(views, wanted, strict=True):
            warp(frames[number], transform, row, black_border)
        found = backend.warp(
            [uploaded[n] for n, _ in views], [t for _, t in views], (51, 37), black_border
        )
        subject = "resize" if black_border else "warp"
        yield from _levels(subject, 127.5 * backend.download(found), 127.5 * wanted)

    patch = noise.uniform(-1.2, 1.2, (1, 3, 45, 45)).astype(np.float32)
    alpha = noise.uniform(-0.5, 1.5, (1, 1, 13, 13)).clip(0, 1).astype(np.float32)
    on_device = backend.upload(patch), backend.upload(alpha)
    yield from _levels(
        "quantise", backend.download(backend.quantise(on_device[0])), quantise(patch[0])
    )
    patches = np.concatenate([patch, -patch, patch / 2])[..., :31].copy()
    crops = backend.download(backend.quantise_all(backend.upload(patches)))
    yield from _levels("quantise a batch", crops, np.stack([quantise(p) for p in patches]))
    canvas, expected = backend.copy(uploaded[0]), frames[0].copy()
    for scale, degrees, middle in [
        *((1, 0, (22, 22)), (0.6, 25, (190, 120)), (2.1, -70, (100, 60))),
        *((3.4, 10, (60, 100)), (1, 0, (-500, 900))),
    ]:
        transform = _similarity(scale, degrees, middle, 22)
        backend.compose(canvas, *on_device, transform, 0.9)
        compose(expected, patch[0], 0.9 * alpha[0], transform)
    backend.fill(canvas, (170, 3, 33, 9), 96)
    expected[3:12, 170:] = 96
    yield from _levels("compose and fill", backend.download(canvas), expected)

    batch = noise.standard_normal((70, 3, 7), np.float32)
    rows = backend.split(backend.upload(batch))
    error = np.abs(backend.download(backend.stack(rows[::-1])) - batch[::-1]).max()
    yield Comparison("split and stack", float(error), 0)


def compare_candidates(backend: Backend) -> Iterator[Comparison]:
    """Three runs, of which one is empty, with few cells and then more than a table first holds."""
    noise = np.random.default_rng(0)
    runs = [
        [noise.normal(mean, 1, (rows, 16, 5 * n, 7 * n)).astype(np.float32) for n in (4, 2, 1)]
        for rows, mean in ((3, 0), (1, -9), (2, 0))
    ]
    uploaded = [[backend.upload(level) for level in maps] for maps in runs]
    for least_score in (0.8, 0.3):
        for found, maps in zip(backend.candidates(uploaded, least_score), runs, strict=True):
            pairs = zip(found, decode(maps, least_score), strict=True)
            error = max(
                np.abs(a - b).max(initial=0) if a.shape == b.shape else math.inf for a, b in pairs
            )
            yield Comparison(f"candidates above {least_score}", float(error), 1e-3)


def compare_graphs(engine: Engine, rows: int = 7) -> Iterator[Comparison]:
    """Each graph at a shape that is no bucket, and then with NaN in a row."""
    backend, reference = engine.backend, Reference(engine.bundle)

    def run(graph: str, inputs: Tensors) -> Tensors:
        outputs = backend.run(graph, {name: backend.upload(t) for name, t in inputs.items()})
        return {name: backend.download(output) for name, output in outputs.items()}

    for graph in in_order(engine.bundle):
        probe = reference.probe(graph)
        if graph not in backend.graphs:
            continue
        for comparison in reference.compare(probe, partial(run, graph), rows):
            yield comparison._replace(subject=f"{graph}, {comparison.subject}")
        spoilt = {name: tensor[:1].copy() for name, tensor in probe.inputs.items()}
        next(iter(spoilt.values())).flat[-1] = np.nan
        survivors = sum(int(np.isfinite(tensor).sum()) for tensor in run(graph, spoilt).values())
        yield Comparison(f"{graph}, finite values after NaN", survivors, 0)


def compare_pipeline(engine: Engine, cpu: Engine, frame: np.ndarray) -> Iterator[Comparison]:
    """The mean difference over the face, in grey levels. Both must protect it."""
    base = Options(output=Output.FRAME, key=bytes(32), subject_id="check")
    cases = {f"in {mode} mode": replace(base, mode=mode) for mode in engine.info.modes}
    if engine.info.refines:
        cases["at high effort"] = replace(base, effort=Effort.HIGH)
    for name, options in cases.items():
        job = Job(frame, options)
        found, wanted = engine.process([job])[0], cpu.process([job])[0]
        assert isinstance(found, Result) and isinstance(wanted, Result)
        error = math.inf
        if all(
            [f.status for f in result.faces] == [Status.PROTECTED] for result in (found, wanted)
        ):
            x, y, width, height = map(int, wanted.faces[0].box)
            difference = np.abs(np.subtract(found.frame, wanted.frame, dtype=np.float32))  # type: ignore[arg-type]
            error = float(difference[y : y + height, x : x + width].mean())
        yield Comparison(f"a frame {name}", error, 4)
