"""What the served peers share: one frame's work, and the load and figures of `sfumato bench`."""

import argparse
import json
import time
from pathlib import Path

from sfumato.benchmarks.speed import machine
from sfumato.benchmarks.speed.load import Answer, Link, Load, drive
from sfumato.benchmarks.speed.scene import jpeg_frames
from sfumato.benchmarks.speed.summary import summarise
from sfumato.media.codec import decode_image, encode_image
from sfumato.pipeline import Engine, Job, Options, Output, Status, Stream
from sfumato.pipeline.results import unwrap

_OPTIONS = Options(output=Output.FRAME)


def arguments() -> argparse.Namespace:
    """The flags are those of `sfumato bench`."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--input", type=Path, required=True)
    parser.add_argument("--json", type=Path, required=True)
    parser.add_argument("--duration", type=float, required=True)
    parser.add_argument("--warm-up", type=int, required=True)
    parser.add_argument("--bundle")
    return parser.parse_args()


def protect_jpeg(engine: Engine, jpeg: bytes, stream: Stream | None) -> tuple[bytes, Answer]:
    started = time.perf_counter()
    image = decode_image(jpeg)
    decoded = time.perf_counter()
    result = unwrap(*engine.process([Job(image, _OPTIONS, stream)]))
    processed = time.perf_counter()
    assert result.frame is not None
    reply = encode_image(result.frame, "jpeg")
    ended = time.perf_counter()
    protected = sum(face.status is Status.PROTECTED for face in result.faces)
    return reply, Answer(
        protected=protected,
        masked=len(result.faces) - protected,
        stages_ms={
            "decode": 1000 * (decoded - started),
            **result.timings_ms,
            "encode": 1000 * (ended - processed),
        },
        server_ms=1000 * (ended - started),
    )


async def measure(link: Link, given: argparse.Namespace, *packages: str) -> None:
    load = Load(duration_s=given.duration, warm_up=given.warm_up)
    samples = await drive([link], jpeg_frames(given.input), load)
    versions = machine.versions([*machine.PACKAGES, *packages])
    given.json.write_text(json.dumps({**summarise(samples, load), "versions": versions}))
