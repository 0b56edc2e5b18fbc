"""The pipeline's results, in the form of the contract."""

import time
from dataclasses import dataclass

import numpy as np

from sfumato.media.codec import encode_image
from sfumato.pipeline.options import Output
from sfumato.pipeline.results import Result, Status
from sfumato.server.metrics import Metrics
from sfumato.server.requests import Wishes
from sfumato.v1 import sfumato_pb2 as pb


@dataclass
class Receipt:
    """What a reply says about a picture's way through the server."""

    wishes: Wishes
    arrived_at: float
    bundle_version: str
    width: int = 0
    height: int = 0
    decode_ms: float = 0.0
    queue_ms: float = 0.0
    batch_size: int = 0

    @property
    def pixels(self) -> int:
        return self.width * self.height

    def decoded(self, shape: tuple[int, ...], took_ms: float) -> None:
        self.height, self.width, self.decode_ms = shape[0], shape[1], took_ms

    def begin(self, now: float, batch_size: int) -> None:
        self.queue_ms = max(0.0, 1000 * (now - self.arrived_at) - self.decode_ms)
        self.batch_size = batch_size


def write_result(result: Result, receipt: Receipt, metrics: Metrics) -> pb.Result:
    """Slow: call it off the event loop."""
    started_at, wishes = time.monotonic(), receipt.wishes
    message = pb.Result(
        width=receipt.width,
        height=receipt.height,
        bundle_version=receipt.bundle_version,
        batch_size=receipt.batch_size,
    )
    for face in result.faces:
        x, y, width, height = face.box
        entry = message.faces.add(
            box=pb.Box(x=x, y=y, width=width, height=height),
            status=f"FACE_STATUS_{face.status.name}",
            reason=f"MASK_REASON_{face.reason.name}" if face.reason else None,
            track=face.track,
            score=face.score,
        )
        if face.status is not Status.PROTECTED:
            continue
        if face.crop is not None:
            _write_image(entry.crop, face.crop, wishes)
        for crop in face.member_crops:
            _write_image(entry.member_crops.add(), crop, wishes)
    if result.frame is not None and wishes.options.output is Output.FRAME:
        _write_image(message.frame, result.frame, wishes)
    now = time.monotonic()
    timings_ms = {"decode": receipt.decode_ms, "queue": receipt.queue_ms, **result.timings_ms}
    timings_ms["encode"] = 1000 * (now - started_at)
    for stage, duration_ms in timings_ms.items():
        message.timings.add(stage=stage, duration_ms=duration_ms)
    message.server_ms = 1000 * (now - receipt.arrived_at)
    metrics.time_picture(timings_ms, message.server_ms)
    return message


def _write_image(target: pb.Image, image_rgb: np.ndarray, wishes: Wishes) -> None:
    if wishes.encoding == "raw":
        target.raw.height, target.raw.width = image_rgb.shape[:2]
        target.raw.format = pb.PIXEL_FORMAT_RGB
        target.raw.pixels = image_rgb.tobytes()
    else:
        target.encoded = encode_image(image_rgb, wishes.encoding, wishes.jpeg_quality)
