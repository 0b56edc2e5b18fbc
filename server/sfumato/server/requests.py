"""Checks a request and turns it into a job for the pipeline."""

from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np

from sfumato.media.codec import check_size, decode_image
from sfumato.pipeline import Stream
from sfumato.pipeline.errors import InputError, LimitError
from sfumato.pipeline.job import Job
from sfumato.pipeline.options import Options
from sfumato.server.auth import Rights
from sfumato.server.settings import Settings
from sfumato.v1 import sfumato_pb2 as pb


@dataclass(frozen=True)
class Wishes:
    """The pipeline's options, and the form of the reply."""

    options: Options
    encoding: Literal["jpeg", "png", "raw"]
    jpeg_quality: int


@dataclass(frozen=True, eq=False)
class Order:
    """A request that has passed every check that needs no decoding."""

    image: pb.Image
    wishes: Wishes
    max_pixels: int
    landmarks_xy: np.ndarray | None
    aligned: bool
    stream: Stream | None
    timestamp_s: float | None

    def decode(self) -> Job:
        """Slow: call it off the event loop."""
        return Job(
            image=self._pixels(),
            options=self.wishes.options,
            stream=self.stream,
            landmarks_xy=self.landmarks_xy,
            aligned=self.aligned,
            timestamp_s=self.timestamp_s,
        )

    def _pixels(self) -> np.ndarray:
        if not self.image.HasField("raw"):
            return decode_image(self.image.encoded, self.max_pixels)
        raw = self.image.raw
        flat, needed = np.frombuffer(raw.pixels, np.uint8), raw.width * raw.height * 3
        if flat.size != needed:
            size = f"{raw.width} x {raw.height}"
            raise InputError(f"a raw {size} image needs {needed} bytes, not {flat.size}")
        pixels = flat.reshape(raw.height, raw.width, 3)
        bgr = raw.format == pb.PIXEL_FORMAT_BGR
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if bgr else pixels


def read_wishes(message: pb.Options, rights: Rights) -> Wishes:
    options = Options(
        mode=choice(pb.Mode, message.mode, "identity"),
        output=choice(pb.Output, message.output, "crops"),
        strength=message.strength if message.HasField("strength") else 1.0,
        background=choice(pb.Background, message.background, None),
        key=message.key,
        subject_id=message.subject_id,
        rotation=message.rotation,
        member=message.member if message.HasField("member") else None,
        all_members=message.all_members,
    )
    rights.check(options)
    if message.jpeg_quality > 100:
        raise InputError(f"jpeg_quality must be from 1 to 100, not {message.jpeg_quality}")
    encoding = choice(pb.Encoding, message.encoding, "jpeg")
    return Wishes(options, encoding, message.jpeg_quality or 90)


def read_order(
    request: pb.ProtectRequest | pb.ProtectStreamRequest,
    request_bytes: int,
    wishes: Wishes,
    settings: Settings,
    stream: Stream | None = None,
    timestamp_s: float | None = None,
) -> Order:
    image, hints = request.image, request.hints
    if image.WhichOneof("content") is None:
        raise InputError("the request has no image")
    # Reading a bytes field copies it, so measure the image only when it may be too large.
    if request_bytes > settings.max_image_bytes:
        size = len(image.encoded or image.raw.pixels)
        if size > settings.max_image_bytes:
            limit = f"the limit of {settings.max_image_bytes:,}"
            raise LimitError(f"the image has {size:,} bytes, more than {limit}")
    if image.HasField("raw"):
        choice(pb.PixelFormat, image.raw.format, "rgb")
        check_size(image.raw.width, image.raw.height, settings.max_pixels)
        if not (image.raw.width and image.raw.height):
            raise InputError("a raw image needs a width and a height")
    landmarks_xy = _landmarks(hints, settings.max_faces) if hints.landmarks else None
    return Order(
        image, wishes, settings.max_pixels, landmarks_xy, hints.aligned, stream, timestamp_s
    )


def choice(kind: Any, number: int, default: str | None) -> Any:
    """An enum value's last word, in lower case. One from a newer contract is refused."""
    if number not in kind.values():
        raise InputError(f"{number} is not a {kind.DESCRIPTOR.name} that this server knows")
    return kind.Name(number).rpartition("_")[2].lower() if number else default


def _landmarks(hints: pb.FaceHints, max_faces: int) -> np.ndarray:
    if len(hints.landmarks) > max_faces:
        count = len(hints.landmarks)
        raise LimitError(f"there are landmarks for {count} faces, over the limit of {max_faces}")
    faces = [[(point.x, point.y) for _, point in face.ListFields()] for face in hints.landmarks]
    if any(len(points) != 5 for points in faces):
        raise InputError("each face's landmarks need all five points")
    return np.array(faces, np.float32)
