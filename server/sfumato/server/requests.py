"""Checks a request and turns it into a job for the pipeline."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np

from sfumato.media.codec import check_size, decode_image, open_image
from sfumato.pipeline import Stream
from sfumato.pipeline.errors import InputError, LimitError
from sfumato.pipeline.find.fields import progressive
from sfumato.pipeline.job import Job
from sfumato.pipeline.options import Options, Output
from sfumato.server.auth import Rights
from sfumato.server.settings import Settings
from sfumato.server.wire import Buffer
from sfumato.v1 import sfumato_pb2 as pb

Memory = Callable[[int], np.ndarray | None]
"""May lend so many bytes, from which a GPU can read a frame without a further copy."""

# A camera's JPEG header fits into this. Searching further can take long, so it needs a thread.
_QUICK_HEADER_BYTES = 4096


@dataclass(frozen=True)
class Wishes:
    """The pipeline's options, and the form of the reply."""

    options: Options
    encoding: Literal["jpeg", "png", "raw"]
    jpeg_quality: int


@dataclass(frozen=True, eq=False)
class Order:
    """A request that has passed every check that needs no decoding. `size` is (width, height)."""

    content: Buffer
    form: Literal["file", "rgb", "bgr"]
    size: tuple[int, int]
    wishes: Wishes
    max_pixels: int
    landmarks_xy: np.ndarray | None
    aligned: bool
    stream: Stream | None
    timestamp_s: float | None

    @property
    def working_bytes(self) -> int:
        """The pixels and a working copy; for a frame, also the composed one and the reply."""
        copies = 4 if self.wishes.options.output is Output.FRAME else 2
        return copies * 3 * self.size[0] * self.size[1]

    def decode(self, memory: Memory | None = None) -> Job:
        """Slow: call it off the event loop."""
        return Job(
            image=progressive(self._pixels(memory)),
            progressive=True,
            options=self.wishes.options,
            stream=self.stream,
            landmarks_xy=self.landmarks_xy,
            aligned=self.aligned,
            timestamp_s=self.timestamp_s,
        )

    def _pixels(self, memory: Memory | None) -> np.ndarray:
        if self.form == "file":
            return decode_image(bytes(self.content), self.max_pixels, memory)
        pixels = np.frombuffer(self.content, np.uint8).reshape(self.size[1], self.size[0], 3)
        lent = memory(pixels.nbytes) if memory else None
        target = None if lent is None else lent.reshape(pixels.shape)
        if self.form == "bgr":
            return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, target)
        if target is None:
            return pixels
        np.copyto(target, pixels)
        return target


def read_wishes(message: pb.Options, rights: Rights) -> Wishes:
    options = Options(
        mode=choice(pb.Mode, message.mode, "identity"),
        output=choice(pb.Output, message.output, "crops"),
        strength=message.strength if message.HasField("strength") else 1.0,
        background=choice(pb.Background, message.background, None),
        key=rights.salt + message.key,
        subject_id=message.subject_id,
        rotation=message.rotation,
        member=message.member if message.HasField("member") else None,
        all_members=message.all_members,
        mask=choice(pb.Mask, message.mask, "soft"),
        visits=message.visits,
        effort=choice(pb.Effort, message.effort, "normal"),
    )
    rights.check(options)
    if message.jpeg_quality > 100:
        raise InputError(f"jpeg_quality must be from 1 to 100, not {message.jpeg_quality}")
    encoding = choice(pb.Encoding, message.encoding, "jpeg")
    return Wishes(options, encoding, message.jpeg_quality or 90)


async def read_order(
    request: pb.ProtectRequest | pb.ProtectStreamRequest,
    content: Buffer,
    wishes: Wishes,
    settings: Settings,
    stream: Stream | None = None,
    timestamp_s: float | None = None,
) -> Order:
    image, hints = request.image, request.hints
    if image.WhichOneof("content") is None:
        raise InputError("the request has no image")
    if len(content) > settings.max_image_bytes:
        limit = f"the limit of {settings.max_image_bytes:,}"
        raise LimitError(f"the image has {len(content):,} bytes, more than {limit}")
    landmarks_xy = _landmarks(hints, settings.max_faces) if hints.landmarks else None
    limit_px = settings.max_pixels
    if image.HasField("raw"):
        form = choice(pb.PixelFormat, image.raw.format, "rgb")
        size = _raw_size(image.raw, len(content), limit_px)
    else:
        form, content = "file", bytes(content)
        size = await _file_size(content, limit_px)
    return Order(
        content, form, size, wishes, limit_px, landmarks_xy, hints.aligned, stream, timestamp_s
    )


def choice(kind: Any, number: int, default: str | None) -> Any:
    """An enum value's last word, in lower case. One from a newer contract is refused."""
    if number not in kind.values():
        raise InputError(f"{number} is not a {kind.DESCRIPTOR.name} that this server knows")
    return kind.Name(number).rpartition("_")[2].lower() if number else default


def _raw_size(raw: pb.RawImage, given: int, max_pixels: int) -> tuple[int, int]:
    check_size(raw.width, raw.height, max_pixels)
    if not (needed := raw.width * raw.height * 3):
        raise InputError("a raw image needs a width and a height")
    if given != needed:
        raise InputError(
            f"a raw {raw.width} x {raw.height} image needs {needed} bytes, not {given}"
        )
    return raw.width, raw.height


async def _file_size(file: bytes, max_pixels: int) -> tuple[int, int]:
    if file.startswith(b"\xff\xd8"):
        with suppress(InputError):
            return open_image(file[:_QUICK_HEADER_BYTES], max_pixels).size
    return (await asyncio.to_thread(open_image, file, max_pixels)).size


def _landmarks(hints: pb.FaceHints, max_faces: int) -> np.ndarray:
    if len(hints.landmarks) > max_faces:
        count = len(hints.landmarks)
        raise LimitError(f"there are landmarks for {count} faces, over the limit of {max_faces}")
    faces = [[(point.x, point.y) for _, point in face.ListFields()] for face in hints.landmarks]
    if any(len(points) != 5 for points in faces):
        raise InputError("each face's landmarks need all five points")
    return np.array(faces, np.float32)
