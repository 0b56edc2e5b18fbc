"""The pipeline's results, in the form of the contract."""

import numpy as np

from sfumato.media.codec import encode_image
from sfumato.pipeline.options import Output
from sfumato.pipeline.results import Result, Status
from sfumato.server.requests import Wishes
from sfumato.v1 import sfumato_pb2 as pb


def write_result(result: Result, wishes: Wishes) -> pb.Result:
    """Slow: call it off the event loop."""
    message = pb.Result()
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
    return message


def _write_image(target: pb.Image, image_rgb: np.ndarray, wishes: Wishes) -> None:
    if wishes.encoding == "raw":
        target.raw.height, target.raw.width = image_rgb.shape[:2]
        target.raw.format = pb.PIXEL_FORMAT_RGB
        target.raw.pixels = image_rgb.tobytes()
    else:
        target.encoded = encode_image(image_rgb, wishes.encoding, wishes.jpeg_quality)
