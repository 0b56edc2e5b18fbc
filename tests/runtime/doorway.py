"""People who walk past a camera, served through gRPC on a back end and on the CPU."""

import signal
from itertools import islice

import cv2
import numpy as np
import pytest

from sfumato.clients import Client, Frame, Options, StreamOptions
from sfumato.media.video import read_video
from sfumato.pipeline import Engine
from sfumato.server import local_server
from tests.server.process import REAL, serving

SECRET = "s" * 32
FRAME = Options(output="frame", key="k", subject_id="s", encoding="raw")


def read_clip(request, portraits, count=None):
    """Its name and its first frames: the doorway's, or else those of two generated people."""
    try:
        path = request.getfixturevalue("shared") / "data/walkers/doorway.mp4"
    except pytest.skip.Exception:
        pair = np.hstack(portraits[:2])
        moves = [
            np.array([[0.5 + n / 100, 0, 150 + 3 * n], [0, 0.5 + n / 100, 100]]) for n in range(24)
        ]
        return "a generated clip", [cv2.warpAffine(pair, move, (800, 600)) for move in moves]
    return path.name, [frame.image for frame in islice(read_video(path), count)]


def protect(address, frames):
    """The frames of one stream, protected, each with its faces."""
    stamped = [Frame(image, timestamp_s=number / 30) for number, image in enumerate(frames)]
    with Client(address, timeout_s=600) as client:
        results = [a.result for a in client.stream(stamped, FRAME, StreamOptions(stream_id="c"))]
    return [(result.frame.to_array(), result.faces) for result in results]


def on_the_cpu(frames):
    with (
        Engine(backend="cpu", int8=False, secret=SECRET.encode()) as engine,
        local_server(engine) as server,
    ):
        return protect(server.address, frames)


def served(backend, frames, folder, **environment):
    """By `sfumato serve`, which must then end cleanly. Gives its output too."""
    flags = folder, f"--backend={backend}"
    with serving(*flags, command=REAL, SFUMATO_SECRET=SECRET, **environment) as server:
        ready = server.ready(900)
        answers = protect(ready["listen"], frames)
        server.popen.send_signal(signal.SIGTERM)
        assert server.popen.wait(60) == 0, server.output
    assert ready["backend"] == backend
    return answers, server.output


def _distance(picture, other, box):
    """In grey levels."""
    x, y, width, height = box
    return cv2.absdiff(picture, other)[y : y + height, x : x + width].mean()


def _holds(box, other):
    """Whether the middle of `other` lies in `box`."""
    middle = np.add(other[:2], np.divide(other[2:], 2)) - box[:2]
    return np.all((middle >= 0) & (middle <= box[2:]))


def compare(frames, answers, reference):
    """Every face that the CPU protects must be found and changed. Gives a line of figures."""
    errors, alike = [], 0
    for real, (found, faces), (wanted, wanted_faces) in zip(
        frames, answers, reference, strict=True
    ):
        for face in (face for face in wanted_faces if face.status == "protected"):
            same = [other for other in faces if _holds(other.box, face.box)]
            assert same and _distance(found, real, face.box) > 4
            alike += any(other.status == "protected" for other in same)
            errors.append(_distance(found, wanted, face.box))
    # Rounding can move a redraw by a frame, or tip a poor view into a mask.
    assert len(errors) > len(frames) / 2 and alike >= 0.97 * len(errors) and np.median(errors) < 4
    return (
        f"{len(frames)} frames, with {alike} of the CPU's {len(errors)} new faces, "
        f"{np.median(errors):.2f} grey levels apart at the median"
    )
