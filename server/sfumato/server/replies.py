"""The pipeline's results, in the form of the contract. All of it is slow: keep it off the loop."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sfumato.media.codec import encode_image
from sfumato.pipeline import Mode, Output, Result, Status, Visit
from sfumato.pipeline.engine import EngineInfo
from sfumato.server.metrics import Metrics
from sfumato.server.requests import Wishes
from sfumato.server.wire import Buffer, field, join
from sfumato.v1 import sfumato_pb2 as pb

_INT64_MAX = 2**63 - 1


@dataclass
class Receipt:
    """What a reply says besides the pipeline's result. `response` has all but its `result`."""

    response: pb.ProtectResponse | pb.ProtectStreamResponse
    wishes: Wishes
    arrived_at: float
    info: EngineInfo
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


def write_reply(result: Result, receipt: Receipt, metrics: Metrics) -> bytes:
    started_at, wishes = time.monotonic(), receipt.wishes
    message = pb.Result(
        width=receipt.width,
        height=receipt.height,
        bundle_version=receipt.info.bundle_version,
        pseudonym_space=receipt.info.pseudonym_space
        if wishes.options.mode is Mode.PSEUDONYM
        else "",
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
            quality=face.quality,
        )
        if face.status is not Status.PROTECTED:
            continue
        if face.crop is not None:
            _write_crop(entry.crop, face.crop, wishes)
        for crop in face.member_crops:
            _write_crop(entry.member_crops.add(), crop, wishes)
    _write_visits(message, result.visits, wishes)
    frame: list[Buffer] = []
    if result.frame is not None and wishes.options.output is Output.FRAME:
        frame = field(pb.Result.FRAME_FIELD_NUMBER, *_image(result.frame, wishes))
    now = time.monotonic()
    timings_ms = {"decode": receipt.decode_ms, "queue": receipt.queue_ms, **result.timings_ms}
    timings_ms["encode"] = 1000 * (now - started_at)
    for stage, duration_ms in timings_ms.items():
        message.timings.add(stage=stage, duration_ms=duration_ms)
    message.server_ms = 1000 * (now - receipt.arrived_at)
    metrics.count_result(result, timings_ms, message.server_ms)
    response = receipt.response
    whole = field(response.RESULT_FIELD_NUMBER, message.SerializeToString(), *frame)
    return join(response.SerializeToString(), *whole)


def write_closing(visits: Sequence[Visit], wishes: Wishes | None) -> bytes:
    response = pb.ProtectStreamResponse(status=pb.FRAME_STATUS_CLOSING, result=pb.Result())
    if wishes is not None:
        _write_visits(response.result, visits, wishes)
    return response.SerializeToString()


def _write_visits(message: pb.Result, visits: Sequence[Visit], wishes: Wishes) -> None:
    for visit in visits:
        entry = message.visits.add(
            track=visit.track,
            first_seen_us=_microseconds(visit.first_seen_s),
            last_seen_us=_microseconds(visit.last_seen_s),
            frames=visit.frames,
            quality=visit.quality,
            final=visit.final,
        )
        if visit.crop is not None:
            _write_crop(entry.crop, visit.crop, wishes)


def _microseconds(time_s: float) -> int:
    return max(-_INT64_MAX, min(round(time_s * 1e6), _INT64_MAX))


def _write_crop(target: pb.Image, crop_rgb: np.ndarray, wishes: Wishes) -> None:
    target.MergeFromString(b"".join(_image(crop_rgb, wishes)))


def _image(image_rgb: np.ndarray, wishes: Wishes) -> list[Buffer]:
    """The parts of an Image message."""
    if wishes.encoding != "raw":
        file = encode_image(image_rgb, wishes.encoding, wishes.jpeg_quality)
        return field(pb.Image.ENCODED_FIELD_NUMBER, file)
    height, width = image_rgb.shape[:2]
    header = pb.RawImage(width=width, height=height, format=pb.PIXEL_FORMAT_RGB)
    pixels = field(pb.RawImage.PIXELS_FIELD_NUMBER, image_rgb.ravel().data)
    return field(pb.Image.RAW_FIELD_NUMBER, header.SerializeToString(), *pixels)
