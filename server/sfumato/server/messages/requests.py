"""Checks a request and turns it into a job for the pipeline."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, TypeVar

import cv2
import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import BytesValue

from sfumato.media.codec import check_size, decode_image, image_wraps, open_image
from sfumato.pipeline import Stream
from sfumato.pipeline.errors import InputError, LimitError
from sfumato.pipeline.find.fields import is_combed
from sfumato.pipeline.job import Job
from sfumato.pipeline.options import Output
from sfumato.server.messages.options import RequestOptions, choice
from sfumato.server.settings import Settings
from sfumato.v1 import sfumato_pb2 as pb

Memory = Callable[[int], np.ndarray | None]
"""May lend so many bytes, from which a GPU can read a frame without a further copy."""

_Message = TypeVar("_Message", pb.ProtectRequest, pb.ProtectStreamRequest, pb.GetServerInfoRequest)
# What a request may hold besides its image. Parsed, landmarks take thirty times their size.
MAX_EXTRA_BYTES = 1 << 20
# A camera's JPEG header fits into this. Searching further can take long, so it needs a thread.
_QUICK_HEADER_BYTES = 4096


@dataclass(frozen=True, eq=False)
class Request:
    """A picture that has passed every check that needs no decoding. `size` is (width, height)."""

    content: bytes
    form: Literal["file", "rgb", "bgr"]
    size: tuple[int, int]
    options: RequestOptions
    landmarks_xy: np.ndarray | None
    aligned: bool
    wraps: bool
    stream: Stream | None
    timestamp_s: float | None

    @property
    def pixels(self) -> int:
        return self.size[0] * self.size[1]

    @property
    def working_bytes(self) -> int:
        """The pixels and a working copy; for a frame, also the composed one and the reply."""
        copies = 4 if self.options.pipeline.output is Output.FRAME else 2
        return copies * 3 * self.pixels

    def decode(self, memory: Memory | None = None) -> Job:
        """Slow: call it off the event loop."""
        return Job(
            image=(image := self._image(memory)),
            progressive=not is_combed(image),
            options=self.options.pipeline,
            stream=self.stream,
            landmarks_xy=self.landmarks_xy,
            aligned=self.aligned,
            timestamp_s=self.timestamp_s,
            wraps=self.wraps or (self.form == "file" and image_wraps(self.content)),
        )

    def _image(self, memory: Memory | None) -> np.ndarray:
        if self.form == "file":
            return decode_image(self.content, self.pixels, memory)
        pixels = np.frombuffer(self.content, np.uint8).reshape(self.size[1], self.size[0], 3)
        lent = memory(pixels.nbytes) if memory else None
        target = None if lent is None else lent.reshape(pixels.shape)
        if self.form == "bgr":
            return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, target)
        if target is None:
            return pixels
        np.copyto(target, pixels)
        return target


def parse(kind: type[_Message], data: bytes | None) -> _Message:
    if data is None:
        raise InputError(f"the call has no {kind.DESCRIPTOR.name}")
    try:
        if len(data) > MAX_EXTRA_BYTES and _bytes_besides_image(data) > MAX_EXTRA_BYTES:
            limit = f"{MAX_EXTRA_BYTES:,} bytes"
            raise LimitError(f"besides its image, a request may hold at most {limit}")
        return kind.FromString(data)
    except DecodeError:
        raise InputError(f"a request is not a {kind.DESCRIPTOR.name}") from None


async def read_request(
    message: pb.ProtectRequest | pb.ProtectStreamRequest,
    options: RequestOptions,
    settings: Settings,
    stream: Stream | None = None,
    timestamp_s: float | None = None,
) -> Request:
    image, hints = message.image, message.hints
    if image.WhichOneof("content") is None:
        raise InputError("the request has no image")
    content = image.encoded or image.raw.pixels
    _check_bytes("the image has", len(content), settings)
    landmarks_xy = _landmarks(hints, settings.max_faces) if hints.landmarks else None
    if image.HasField("raw"):
        form = choice(pb.PixelFormat, image.raw.format, "rgb")
        size = _raw_size(image.raw, len(content), settings.max_pixels)
    else:
        form, size = "file", await _file_size(content, settings.max_pixels)
    if options.encoding == "raw" and options.pipeline.output is Output.FRAME:
        _check_bytes("ask for PNG or JPEG: a raw frame would have", 3 * size[0] * size[1], settings)
    return Request(
        content, form, size, options, landmarks_xy, hints.aligned, hints.wraps, stream, timestamp_s
    )


def _bytes_besides_image(data: bytes) -> int:
    """The image is field 1, and protobuf leaves unparsed the fields that BytesValue lacks."""
    outline = BytesValue.FromString(data)
    outline.ClearField("value")
    return outline.ByteSize()


def _check_bytes(what: str, count: int, settings: Settings) -> None:
    if count > (limit := settings.max_image_bytes):
        flag = "the server's --max-image-bytes"
        raise LimitError(f"{what} {count:,} bytes, more than the limit of {limit:,} ({flag})")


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
