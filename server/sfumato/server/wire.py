"""Messages to and from bytes, without protobuf's copies of a large image.

Each copy holds the GIL, so that every other call waits, and takes the image's size in memory again.
"""

import secrets
from collections.abc import Mapping
from io import BytesIO
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import DecodeError

from sfumato.pipeline.errors import InputError, LimitError
from sfumato.v1 import sfumato_pb2 as pb

Buffer = bytes | memoryview
Request = TypeVar("Request", pb.ProtectRequest, pb.ProtectStreamRequest)

# What a large request may hold besides its image. Parsed, landmarks take thirty times their size.
MAX_EXTRA_BYTES = 1 << 20
_MAX_LEADING_FIELDS = 64
_VARINT, _FIXED64, _LENGTH, _FIXED32 = 0, 1, 2, 5
# The field numbers that lead from either request to an image's bytes.
_PATHS: dict[int, Any] = {
    pb.ProtectRequest.IMAGE_FIELD_NUMBER: {
        pb.Image.ENCODED_FIELD_NUMBER: {},
        pb.Image.RAW_FIELD_NUMBER: {pb.RawImage.PIXELS_FIELD_NUMBER: {}},
    }
}
_STAND_IN = secrets.token_bytes(16)


def parse(kind: type[Request], data: Buffer) -> tuple[Request, Buffer]:
    """The request, and its image's file or pixels. Take those from here, not from the request."""
    lifted: Buffer = b""
    try:
        if len(data) > 2 * MAX_EXTRA_BYTES:
            data, lifted = _lift(memoryview(data), _PATHS, len(data) - MAX_EXTRA_BYTES)
        request = kind.FromString(bytes(data))
    except DecodeError:
        raise InputError(f"a request is not a {kind.DESCRIPTOR.name}") from None
    content = request.image.encoded or request.image.raw.pixels
    return request, lifted if content == _STAND_IN else content


def field(number: int, *parts: Buffer) -> list[Buffer]:
    """The parts as one field of bytes or of a message, to be joined to its parent's other bytes."""
    return [_varint(number << 3 | _LENGTH) + _varint(sum(map(len, parts))), *parts]


def join(*parts: Buffer) -> bytes:
    """As `b"".join`, which holds the GIL throughout if a part is a view: 0.6 s for 79 MP."""
    # CPython's BytesIO takes over these untouched pages, and hands them back, without a copy.
    whole, start = BytesIO(bytes(sum(map(len, parts)))), 0
    with whole.getbuffer() as room:
        for part in parts:
            np.frombuffer(room, np.uint8, len(part), start)[:] = np.frombuffer(part, np.uint8)
            start += len(part)
    return whole.getvalue()


def _lift(message: memoryview, paths: Mapping[int, Any], least: int) -> tuple[bytes, memoryview]:
    """Swaps the image's bytes, of which there are at least `least`, for a stand-in."""
    if not paths:
        return _STAND_IN, message
    end = 0
    for _ in range(_MAX_LEADING_FIELDS):
        if end == len(message):
            break
        start = end
        tag, end = _read_varint(message, end)
        number, form, size = tag >> 3, tag & 7, 0
        if form in (_VARINT, _LENGTH):
            value, end = _read_varint(message, end)
            size = value if form == _LENGTH else 0
        elif form in (_FIXED64, _FIXED32):
            size = 8 if form == _FIXED64 else 4
        else:
            raise DecodeError
        end += size
        if end > len(message):
            raise DecodeError
        if size >= least and number in paths:
            inner, content = _lift(message[end - size : end], paths[number], least)
            return b"".join([message[:start], *field(number, inner), message[end:]]), content
    raise LimitError(f"besides its image, a request may hold at most {MAX_EXTRA_BYTES:,} bytes")


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise DecodeError


def _varint(value: int) -> bytes:
    septets = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([*(septet | 0x80 for septet in septets[:-1]), septets[-1]])
