"""The request parser, held to protobuf's own."""

import asyncio
from contextlib import suppress
from unittest.mock import patch

from google.protobuf.message import DecodeError

from sfumato.pipeline import InputError, LimitError
from sfumato.server import Settings, wire
from sfumato.server.auth import Rights
from sfumato.server.refusals import Refusal
from sfumato.server.requests import read_order, read_wishes
from sfumato.v1 import sfumato_pb2 as pb
from tests.server.toys import file_of, frame, picture, raw

SETTINGS = Settings(max_pixels=10_000, max_faces=2)
POINTS = {name: {"x": 1, "y": 2} for name in pb.Landmarks.DESCRIPTOR.fields_by_name}
OPTIONS = {"mode": 2, "strength": 0.7, "key": b"k", "subject_id": "é", "member": 1, "mask": 2}
SEEDS = [
    frame(1, image=image, **more).SerializeToString()
    for image in (
        raw(picture(1, 12, 12), format=pb.PIXEL_FORMAT_BGR),
        *({"encoded": file_of(picture(1), form)} for form in ("JPEG", "PNG", "BMP", "TIFF", "GIF")),
    )
    for more in ({}, {"options": OPTIONS, "timestamp_us": -1}, {"hints": {"landmarks": [POINTS]}})
]


def check(data, _folder=None):
    """Our parser agrees with protobuf's, and a request gives a job or the caller's fault.

    Returns how far the request got.
    """
    try:
        expected = pb.ProtectStreamRequest.FromString(data)
    except DecodeError:
        expected = None
    try:
        with patch.object(wire, "MAX_EXTRA_BYTES", 100):
            request, content = wire.parse(pb.ProtectStreamRequest, data)
    except LimitError:
        assert len(data) > 200
        return "too much"
    except InputError:
        assert expected is None
        return "garbled"
    assert content == (expected.image.encoded or expected.image.raw.pixels)
    whole = pb.ProtectStreamRequest()
    whole.CopyFrom(request)
    if whole.image.HasField("raw"):
        whole.image.raw.pixels = bytes(content)
    elif whole.image.HasField("encoded"):
        whole.image.encoded = bytes(content)
    assert whole.SerializeToString() == expected.SerializeToString()
    with suppress(InputError, Refusal):
        wishes = read_wishes(request.options, Rights(0.5, True))
        order = asyncio.run(read_order(request, content, wishes, SETTINGS))
        job = order.decode()
        assert job.image.size <= order.working_bytes
        job.check()
        return "job"
    return "refused"
