"""What a server answers, as plain Python values."""

import io
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import PIL.Image

from sfumato.clients.errors import ServiceError
from sfumato.media.jpeg import decode_jpeg
from sfumato.v1 import sfumato_pb2 as pb

FrameStatus = Literal["ok", "dropped", "expired", "rejected", "failed"]


@dataclass(frozen=True, kw_only=True)
class Image:
    """A returned image. `data` is a JPEG or PNG file's bytes, or raw RGB pixels."""

    data: bytes = field(repr=False)
    raw_shape: tuple[int, int, int] | None = None

    def to_array(self) -> np.ndarray:
        """H x W x 3 uint8 RGB, which the caller owns."""
        if self.raw_shape is None and self.data.startswith(b"\xff\xd8"):
            return decode_jpeg(self.data)
        if self.raw_shape is None:
            return np.array(PIL.Image.open(io.BytesIO(self.data)))
        return np.frombuffer(self.data, np.uint8).reshape(self.raw_shape).copy()


@dataclass(frozen=True, kw_only=True)
class Face:
    """One face that was found.

    Attributes:
        box: (x, y, width, height) in the input's pixels.
        reason: Why it was masked, such as "too_small".
        quality: How well this view suits a recognizer, from 0 to 1.
        crop: 256 x 256. Only for a protected face in `crops` output.
    """

    box: tuple[int, int, int, int]
    status: Literal["protected", "masked"]
    reason: str | None
    track: int
    score: float
    crop: Image | None
    member_crops: tuple[Image, ...]
    quality: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Visit:
    """One person's time in view of a stream.

    Attributes:
        track, connection: As in `Face` and `Answer`. Together they name the visit.
        first_seen_s, last_seen_s: On the clock of the frames' timestamps.
        frames: How many frames showed the face.
        quality: That of its best view.
        final: The track has ended. Otherwise a later visit replaces this one.
        crop: The best protected crop, if there is one.
        gallery_id: As in `Result`.
    """

    track: int
    connection: int
    first_seen_s: float
    last_seen_s: float
    frames: int = 0
    quality: float = 0.0
    final: bool = False
    crop: Image | None = None
    gallery_id: str = ""


@dataclass(frozen=True, kw_only=True)
class Result:
    """A protected picture.

    Attributes:
        frame: The composed picture. Only in `frame` output.
        timings_ms: The server's stages in order: decode, queue, the pipeline's own, encode.
        server_ms: From arrival at the server until the result was ready.
        pseudonym_space: In the `pseudonym` mode, the bundle's part of `gallery_id`.
        gallery_id: Equal for results whose faces can be matched with each other.
    """

    faces: tuple[Face, ...]
    frame: Image | None
    width: int
    height: int
    bundle_version: str
    timings_ms: dict[str, float]
    server_ms: float
    batch_size: int
    pseudonym_space: str = ""
    gallery_id: str = ""


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What became of one frame of a stream: a `result` if the status is "ok", else an `error`.

    Attributes:
        latency_ms: From when the client took the frame until it had this answer.
        connection: Counts from 1. Track numbers start again on each connection.
    """

    frame_id: int
    timestamp_s: float | None
    status: FrameStatus
    result: Result | None
    error: ServiceError | None
    latency_ms: float
    connection: int


@dataclass(frozen=True, kw_only=True)
class ServerInfo:
    """A server, its bundle and its limits.

    Attributes:
        fingerprint: Changes whenever this caller's requests could give other results.
        gallery_id: That of the results under the options that `info` was given.
    """

    server_version: str
    bundle_name: str
    bundle_version: str
    profile: str
    backend: str
    modes: tuple[str, ...]
    members: int
    may_choose_members: bool
    max_image_bytes: int
    max_pixels: int
    max_faces: int
    max_streams: int
    min_strength: float
    pseudonym_space: str = ""
    high_effort: bool = False
    fingerprint: str = ""
    gallery_id: str = ""


def enum_name(kind: Any, number: int) -> Any:
    """The lower-case name without its prefix. A newer server's value is "unknown"."""
    if number not in kind.values():
        return "unknown"
    return kind.Name(number).removeprefix(kind.Name(0).removesuffix("UNSPECIFIED")).lower()


def read_result(message: pb.Result) -> Result:
    return Result(
        faces=tuple(map(_read_face, message.faces)),
        frame=_read_image(message.frame) if message.HasField("frame") else None,
        width=message.width,
        height=message.height,
        bundle_version=message.bundle_version,
        timings_ms={timing.stage: timing.duration_ms for timing in message.timings},
        server_ms=message.server_ms,
        batch_size=message.batch_size,
        pseudonym_space=message.pseudonym_space,
        gallery_id=message.gallery_id,
    )


def read_visit(message: pb.Visit, connection: int) -> Visit:
    return Visit(
        track=message.track,
        connection=connection,
        first_seen_s=message.first_seen_us / 1e6,
        last_seen_s=message.last_seen_us / 1e6,
        frames=message.frames,
        quality=message.quality,
        final=message.final,
        crop=_read_image(message.crop) if message.HasField("crop") else None,
        gallery_id=message.gallery_id,
    )


def read_info(message: pb.GetServerInfoResponse) -> ServerInfo:
    return ServerInfo(
        server_version=message.server_version,
        bundle_name=message.bundle_name,
        bundle_version=message.bundle_version,
        profile=message.profile,
        backend=message.backend,
        modes=tuple(enum_name(pb.Mode, mode) for mode in message.modes),
        members=message.members,
        may_choose_members=message.may_choose_members,
        max_image_bytes=message.limits.max_image_bytes,
        max_pixels=message.limits.max_pixels,
        max_faces=message.limits.max_faces,
        max_streams=message.limits.max_streams,
        min_strength=message.limits.min_strength,
        pseudonym_space=message.pseudonym_space,
        high_effort=message.high_effort,
        fingerprint=message.fingerprint,
        gallery_id=message.gallery_id,
    )


def _read_face(face: pb.Face) -> Face:
    return Face(
        box=(face.box.x, face.box.y, face.box.width, face.box.height),
        status=enum_name(pb.FaceStatus, face.status),
        reason=enum_name(pb.MaskReason, face.reason) if face.reason else None,
        track=face.track,
        score=face.score,
        quality=face.quality,
        crop=_read_image(face.crop) if face.HasField("crop") else None,
        member_crops=tuple(map(_read_image, face.member_crops)),
    )


def _read_image(image: pb.Image) -> Image:
    if image.HasField("raw"):
        return Image(data=image.raw.pixels, raw_shape=(image.raw.height, image.raw.width, 3))
    return Image(data=image.encoded)
