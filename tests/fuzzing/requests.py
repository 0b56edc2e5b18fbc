"""From a request's bytes to a job for the pipeline."""

import asyncio
from contextlib import suppress

from sfumato.pipeline import InputError
from sfumato.server import Settings
from sfumato.server.access.rights import Rights
from sfumato.server.messages.options import read_options
from sfumato.server.messages.refusals import Refusal
from sfumato.server.messages.requests import parse, read_request
from sfumato.v1 import sfumato_pb2 as pb
from tests.server.toys import ToyEngine, file_of, frame, picture, raw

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
    """A request gives a job or the caller's fault. Returns how far it got."""
    try:
        message = parse(pb.ProtectStreamRequest, data)
    except InputError:
        return "garbled"
    with suppress(InputError, Refusal):
        options = read_options(message.options, Rights(0.5, True), ToyEngine())
        request = asyncio.run(read_request(message, options, SETTINGS))
        job = request.decode()
        assert job.image.size <= request.working_bytes
        job.check()
        return "job"
    return "refused"
