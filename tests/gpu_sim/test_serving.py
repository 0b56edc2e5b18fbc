"""The commands that a user runs, on a clip."""

import signal
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from sfumato.clients import Client, Frame, Options, StreamOptions
from sfumato.media.video import read_video
from sfumato.pipeline import Engine
from sfumato.server import local_server
from tests.server.process import serving

SFUMATO = str(Path(sys.executable).with_name("sfumato"))
SECRET = "s" * 32
FRAME = Options(output="frame", key="k", subject_id="s", encoding="raw")


@pytest.fixture(scope="module")
def clip(request, portraits):
    """Its name, and its frames."""
    try:
        path = request.getfixturevalue("shared") / "data/scenes/book.mkv"
    except pytest.skip.Exception:
        shifts = [np.array([[1.0, 0, 150 + 3 * n], [0, 1, 100 + n]]) for n in range(24)]
        return "a generated clip", [cv2.warpAffine(portraits[0], s, (640, 480)) for s in shifts]
    return path.name, [frame.image for frame in read_video(path)]


def protect(address, frames):
    """The frames of one stream, protected, and the boxes of the faces that were not masked."""
    stamped = [Frame(image, timestamp_s=number / 30) for number, image in enumerate(frames)]
    with Client(address, timeout_s=300) as client:
        results = [a.result for a in client.stream(stamped, FRAME, StreamOptions(stream_id="c"))]
    return [
        (result.frame.to_array(), [f.box for f in result.faces if f.status == "protected"])
        for result in results
    ]


@pytest.fixture(scope="module")
def on_the_cpu(clip):
    with (
        Engine(backend="cpu", int8=False, secret=SECRET.encode()) as engine,
        local_server(engine) as server,
    ):
        return protect(server.address, clip[1])


def distance(picture, other, box):
    """In grey levels."""
    x, y, width, height = box
    return cv2.absdiff(picture, other)[y : y + height, x : x + width].mean()


@pytest.mark.parametrize("backend", ["tensorrt", "cuda"])
def test_a_server_protects_a_clip_as_the_cpu_does_and_ends_cleanly(
    backend, clip, on_the_cpu, engine_cache, tmp_path, record_property
):
    # With no PATH there is no nvcc, and no compiler of any kind.
    environment = {"SFUMATO_SECRET": SECRET, "PATH": "", "XDG_CACHE_HOME": engine_cache}
    with serving(
        tmp_path, f"--backend={backend}", command=(SFUMATO, "serve"), **environment
    ) as server:
        ready = server.ready(600)
        served = protect(ready["listen"], clip[1])
        server.popen.send_signal(signal.SIGTERM)
        assert server.popen.wait(60) == 0, server.output
    assert ready["backend"] == backend and "PyCUDA" not in server.output
    assert "could not be cleaned up" not in server.output
    errors = []
    for real, (found, boxes), (wanted, wanted_boxes) in zip(
        clip[1], served, on_the_cpu, strict=True
    ):
        assert len(boxes) == len(wanted_boxes)
        assert all(distance(found, real, box) > 8 for box in boxes)
        errors += [distance(found, wanted, box) for box in wanted_boxes]
    assert len(errors) >= 0.9 * len(served) and max(errors) < 4
    note = f"{backend} served {len(served)} frames of {clip[0]}"
    record_property("summary", f"{note} within {max(errors):.2f} grey levels of the CPU")
