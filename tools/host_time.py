"""`make gpu-host-time`: the host's work for each face on a GPU whose own work costs nothing.

Some batches first run for real, on the tests' host-memory device, which records every download.
They are then run again and again with launches and networks left out and the downloads replayed.
"""

import argparse
import cProfile
import json
import pstats
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from statistics import median
from typing import Any

import cv2
import numpy as np

from sfumato.pipeline import Engine, Job, Options, Output, Result, Stream
from sfumato.pipeline.compose import fits
from sfumato.pipeline.protect import reuse
from sfumato.pipeline.samples import generated_faces
from sfumato.runtime.gpu import buckets
from tests.kernels import host
from tests.runtime.doubles.host import HostDevice, identity_engine

_SETTLING, _MEASURED, _REPLAYS = 2, 8, 8
_ROOM = 1024


class Recorder(HostDevice):
    def __init__(self) -> None:
        super().__init__()
        self.tape: list[np.ndarray] = []
        self.replay: Iterator[np.ndarray] | None = None
        self.replaying_s = self.uploading_s = 0.0
        self._addresses = count(256, 256)

    def work(self, function: Callable[..., object], *arguments: object) -> None:
        if self.replay is None:
            function(*arguments)

    def upload(self, *arguments: Any) -> Any:
        start_s = time.process_time()
        uploaded = super().upload(*arguments)
        self.uploading_s += time.process_time() - start_s
        return uploaded

    def _allocate(self, nbytes: int) -> tuple[Any, int]:
        return super()._allocate(nbytes) if self.replay is None else (None, next(self._addresses))

    def _receive(self, staged: np.ndarray, source: Any, offset: int) -> None:
        if self.replay is None:
            super()._receive(staged, source, offset)
            self.tape.append(staged.copy())
        else:
            start_s = time.process_time()
            staged[:] = next(self.replay)
            self.replaying_s += time.process_time() - start_s


def _job(engine: Engine, frame: np.ndarray, options: Options, served: bool) -> Job:
    """The server's decoding threads give jobs in lent memory, and have looked for interlacing."""
    if not served:
        return Job(frame.copy(), options)
    memory = engine.backend.frame_memory(frame.nbytes)
    assert memory is not None
    memory[:] = frame.ravel()
    return Job(memory.reshape(frame.shape), options, progressive=True)


def _frames() -> list[np.ndarray]:
    """A 720p frame for each batch, in which one face drifts sideways."""
    with Engine(backend="cpu") as engine:
        (portrait,) = generated_faces(engine, 1)
    shifts = (np.array([[1.0, 0, 512 + n], [0, 1, 232]]) for n in range(_SETTLING + _MEASURED))
    return [cv2.warpAffine(portrait, s, (1280, 720), borderValue=(128,) * 3) for s in shifts]


def _tracked(engine: Engine, batches: list[list[Job]]) -> Iterator[Callable[[], None]]:
    """A call for each batch whose faces have tracks already. Make them in order."""
    streams = [Stream("camera") for _ in batches[0]]
    vars(engine.backend)["_room"] = _ROOM  # It adapts, and each replay must download the same.
    for number, batch in enumerate(batches):
        jobs = [replace(job, stream=own) for job, own in zip(batch, streams, strict=True)]

        def process(jobs: list[Job] = jobs) -> None:
            for result in engine.process(jobs):
                if not isinstance(result, Result) or result.faces[0].reason:
                    raise RuntimeError("a face was not protected")

        if number < _SETTLING:
            process()
        else:
            yield process


def measure(
    output: Output, streams: int, served: bool, profile: cProfile.Profile
) -> dict[str, float]:
    # The start-up check would spend minutes on canvases that 720p never meets.
    buckets.CANVASES = tuple(c for c in buckets.CANVASES if c[0] <= min(c[1], 576))
    # The others serve only torch.
    host.SOURCES = [name for name in host.SOURCES if name not in ("aad", "bias_act", "upfirdn")]
    if output is Output.CROPS:
        reuse.SAME_VIEW_COSINE = 2  # Every crop is drawn anew.
    fits.READING = replace(fits.READING, most_uses=1)  # Every head is read and composed anew.
    device, counts = Recorder(), Counter[str]()
    engine = identity_engine(device)
    batches = [
        [_job(engine, frame, Options(output=output), served) for _ in range(streams)]
        for frame in _frames()
    ]
    device.tape.clear()
    for process in _tracked(engine, batches):
        device.counts.clear()
        process()
        counts += device.counts
    laps = []
    for _ in range(_REPLAYS):
        device.replay = iter(device.tape)
        for process in _tracked(engine, batches):
            device.replaying_s, device.uploading_s, start_s = 0, 0, time.process_time()
            process()
            spent_s = time.process_time() - start_s - device.replaying_s
            laps.append((spent_s, device.uploading_s))
    device.replay = iter(device.tape)
    for process in _tracked(engine, batches):
        profile.runcall(process)
    return {
        "us a face": round(1e6 * median(spent for spent, _ in laps) / streams),
        "of which uploads": round(1e6 * median(uploads for _, uploads in laps) / streams),
        "calls a batch": pstats.Stats(profile).total_calls // _MEASURED,  # type: ignore[attr-defined]
        **{f"{name} a batch": total / _MEASURED for name, total in sorted(counts.items())},
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Output, choices=Output, default=Output.CROPS)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--arrays", action="store_true", help="Plain arrays, as the library gets.")
    parser.add_argument("--profile", help="A file for cProfile's figures.")
    given, profile = parser.parse_args(), cProfile.Profile()
    print(json.dumps(measure(given.output, given.batch, not given.arrays, profile)))
    if given.profile:
        profile.dump_stats(given.profile)
