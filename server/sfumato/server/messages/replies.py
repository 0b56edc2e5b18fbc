"""The pipeline's results, in the form of the contract."""

import hmac
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
from google.protobuf.wrappers_pb2 import UInt64Value

from sfumato.media.codec import encode_image
from sfumato.pipeline import Job, Mode, Output, Result, Status, Visit
from sfumato.pipeline.engine import EngineInfo
from sfumato.server.access.rights import Rights
from sfumato.server.messages.options import RequestOptions
from sfumato.server.messages.refusals import Refusal
from sfumato.server.settings import Settings
from sfumato.server.telemetry.metrics import Metrics
from sfumato.v1 import sfumato_pb2 as pb

VERSION = version("sfumato")
_INT64_MAX = 2**63 - 1
_Parts = list[bytes | memoryview]


@dataclass
class Reply:
    """What a picture's response says besides its result. It is filled in along the way."""

    header: pb.ProtectResponse | pb.ProtectStreamResponse
    options: RequestOptions
    arrived_at: float
    decode_ms: float = 0.0
    queue_ms: float = 0.0
    batch_size: int = 0

    def leave_queue(self, batch_size: int) -> None:
        self.queue_ms = max(0.0, 1000 * (time.monotonic() - self.arrived_at) - self.decode_ms)
        self.batch_size = batch_size

    def write(self, job: Job, result: Result, info: EngineInfo, metrics: Metrics) -> bytes:
        """Slow: call it off the event loop."""
        started_at, options = time.monotonic(), self.options
        message = pb.Result()
        message.height, message.width = job.image.shape[:2]
        message.bundle_version, message.gallery_id = info.bundle_version, result.gallery_id
        message.batch_size = self.batch_size
        if options.pipeline.mode is Mode.PSEUDONYM:
            message.pseudonym_space = info.pseudonym_space
        _write_faces(message, result, options)
        _write_visits(message, result.visits, options)
        frame: _Parts = []
        if result.frame is not None and options.pipeline.output is Output.FRAME:
            frame = _field(pb.Result.FRAME_FIELD_NUMBER, _image(result.frame, options, job.wraps))
        now = time.monotonic()
        timings_ms = {"decode": self.decode_ms, "queue": self.queue_ms, **result.timings_ms}
        timings_ms["encode"] = 1000 * (now - started_at)
        for stage, duration_ms in timings_ms.items():
            message.timings.add(stage=stage, duration_ms=duration_ms)
        message.server_ms = 1000 * (now - self.arrived_at)
        metrics.count_result(result, timings_ms, message.server_ms)
        whole = _field(self.header.RESULT_FIELD_NUMBER, [message.SerializeToString(), *frame])
        return b"".join([self.header.SerializeToString(), *whole])


def write_refusal(header: pb.ProtectStreamResponse, refusal: Refusal) -> bytes:
    header.status = refusal.cause.frame_status
    header.error.reason, header.error.message = refusal.cause.reason, refusal.message
    return header.SerializeToString()


def write_closing(visits: Sequence[Visit], options: RequestOptions | None) -> bytes:
    """Slow: call it off the event loop. Without options, the visits have no crops."""
    response = pb.ProtectStreamResponse(status=pb.FRAME_STATUS_CLOSING, result=pb.Result())
    _write_visits(response.result, visits, options)
    return response.SerializeToString()


def write_info(info: EngineInfo, settings: Settings, rights: Rights, gallery_id: str) -> bytes:
    return pb.GetServerInfoResponse(
        server_version=VERSION,
        bundle_name=info.bundle_name,
        bundle_version=info.bundle_version,
        profile=info.profile,
        backend=info.backend,
        modes=[pb.Mode.Value(f"MODE_{mode.name}") for mode in info.modes if rights.offers(mode)],
        pseudonym_space=info.pseudonym_space,
        high_effort=info.refines and rights.high_effort,
        members=info.members,
        may_choose_members=rights.chooses_members,
        fingerprint=hmac.digest(rights.salt, info.fingerprint.encode(), "sha256").hex(),
        gallery_id=gallery_id,
        limits=pb.Limits(
            max_image_bytes=settings.max_image_bytes,
            max_pixels=settings.max_pixels,
            max_faces=info.max_faces,
            max_streams=rights.policy.max_streams(settings.max_streams),
            min_strength=settings.min_strength,
        ),
    ).SerializeToString()


def _write_faces(message: pb.Result, result: Result, options: RequestOptions) -> None:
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
            _write_crop(entry.crop, face.crop, options)
        for crop in face.member_crops:
            _write_crop(entry.member_crops.add(), crop, options)


def _write_visits(
    message: pb.Result, visits: Sequence[Visit], options: RequestOptions | None
) -> None:
    for visit in visits:
        entry = message.visits.add(
            track=visit.track,
            first_seen_us=_microseconds(visit.first_seen_s),
            last_seen_us=_microseconds(visit.last_seen_s),
            frames=visit.frames,
            quality=visit.quality,
            final=visit.final,
            gallery_id=visit.gallery_id,
        )
        if visit.crop is not None and options is not None:
            _write_crop(entry.crop, visit.crop, options)


def _microseconds(time_s: float) -> int:
    return max(-_INT64_MAX, min(round(time_s * 1e6), _INT64_MAX))


def _write_crop(target: pb.Image, crop_rgb: np.ndarray, options: RequestOptions) -> None:
    target.MergeFromString(b"".join(_image(crop_rgb, options)))


def _image(image_rgb: np.ndarray, options: RequestOptions, wraps: bool = False) -> _Parts:
    """A serialised Image message."""
    if options.encoding != "raw":
        file = encode_image(image_rgb, options.encoding, options.jpeg_quality, wraps=wraps)
        return _field(pb.Image.ENCODED_FIELD_NUMBER, [file])
    height, width = image_rgb.shape[:2]
    header = pb.RawImage(width=width, height=height, format=pb.PIXEL_FORMAT_RGB)
    pixels = _field(pb.RawImage.PIXELS_FIELD_NUMBER, [image_rgb.ravel().data])
    return _field(pb.Image.RAW_FIELD_NUMBER, [header.SerializeToString(), *pixels])


def _field(number: int, parts: _Parts) -> _Parts:
    """The parts as a field, to be joined to the rest of its message.

    That copies a frame once. Protobuf would copy it four times, each into fresh memory.
    """
    # A number's field is a tag of one byte and the number, written as a length is.
    length = UInt64Value(value=sum(map(len, parts))).SerializeToString()[1:]
    return [bytes([number << 3 | 2]) + length, *parts]
