"""What a caller sends, and its form on the wire."""

import math
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sfumato.clients.errors import RequestError
from sfumato.media.codec import read_image_file
from sfumato.media.errors import LimitError
from sfumato.v1 import sfumato_pb2 as pb

Picture = bytes | str | Path | np.ndarray
"""An image file's bytes or path, or H x W x 3 uint8 RGB pixels, which are sent uncompressed."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to protect a picture.

    Attributes:
        mode: "identity", "pseudonym", "gender" or "both".
        output: "crops" or "frame".
        strength: 1 hides fully; less blends in the real face, if the server allows that.
        background: "keep" or "replace". `None` keeps it in frames and replaces it in crops.
        key: Chooses the looks and the pseudonyms, together with the server's secret.
        subject_id: Gives every face in the picture that subject's look.
        rotation: Degrees clockwise that bring the picture upright.
        member: The SAN member to use, from 0. `None` lets the key choose.
        all_members: Also return one crop for each SAN member.
        mask: How a face that cannot be protected is covered in a frame: "soft" or "box".
        encoding: The form of returned images: "jpeg", "png" or "raw".
        effort: "normal", or "high" to refine each face, or each visit where those are asked for.
        gallery_id: That of the gallery which the faces are to match. If theirs would differ, the
            picture is refused.
        cover: "head", or for pseudonyms in their scene "face", which keeps the real hair.
    """

    mode: str = "identity"
    output: str = "crops"
    strength: float = 1.0
    background: str | None = None
    key: bytes | str = field(default=b"", repr=False)
    subject_id: str = field(default="", repr=False)
    rotation: int = 0
    member: int | None = None
    all_members: bool = False
    encoding: str = "jpeg"
    jpeg_quality: int = 90
    mask: str = "soft"
    effort: str = "normal"
    gallery_id: str = ""
    cover: str = "head"


@dataclass(frozen=True, kw_only=True)
class StreamOptions:
    """How to deliver the frames of a stream.

    Attributes:
        live: Keep the newest frame and drop older ones, as for a camera. Otherwise the source is
            held back, and no frame is lost, even across a reconnection.
        stream_id: Names the camera or video; looks follow it. Empty picks one at random.
        window: The most frames that are sent and whose answers have not been taken.
        deadline_s: A frame that waits longer than this for the models is answered as expired.
    """

    live: bool = False
    stream_id: bytes | str = ""
    window: int = 4
    deadline_s: float | None = None

    def __post_init__(self) -> None:
        if self.window < 1:
            raise RequestError(f"window must be at least 1, not {self.window}")
        if self.deadline_s is not None and not 0 < self.deadline_s <= 86_400:
            raise RequestError(
                f"deadline_s must be above 0 and within a day, not {self.deadline_s}"
            )


@dataclass(frozen=True, eq=False)
class Frame:
    """A picture in a stream. It is copied when taken, so its buffer may be reused.

    Attributes:
        frame_id: Comes back in the answer. `None` counts from 0.
        timestamp_s: Capture time, on any clock. Comes back in the answer.
        landmarks_xy: K x 5 x 2 from your own detector: eyes, nose, mouth corners, left first.
        aligned: The picture is one FFHQ-aligned square crop.
        wraps: The pixels are a full panorama, whose left and right edges meet. A file's own tag
            says so too.
    """

    image: Picture = field(repr=False)
    _: KW_ONLY
    frame_id: int | None = None
    timestamp_s: float | None = None
    landmarks_xy: np.ndarray | None = field(default=None, repr=False)
    aligned: bool = False
    wraps: bool = False


def as_bytes(value: bytes | str) -> bytes:
    return value.encode(errors="surrogateescape") if isinstance(value, str) else value


def options_message(options: Options, visits: bool = False) -> pb.Options:
    for name in ("rotation", "member", "jpeg_quality"):
        if not 0 <= (getattr(options, name) or 0) < 2**32:
            raise RequestError(f"{name} cannot be {getattr(options, name)}")
    background = options.background
    return pb.Options(
        mode=_enum(pb.Mode, options.mode),
        output=_enum(pb.Output, options.output),
        strength=options.strength,
        background=pb.BACKGROUND_UNSPECIFIED
        if background is None
        else _enum(pb.Background, background),
        key=as_bytes(options.key),
        subject_id=options.subject_id,
        rotation=options.rotation,
        member=options.member,
        all_members=options.all_members,
        encoding=_enum(pb.Encoding, options.encoding),
        jpeg_quality=options.jpeg_quality,
        mask=_enum(pb.Mask, options.mask),
        visits=visits,
        effort=_enum(pb.Effort, options.effort),
        gallery_id=options.gallery_id,
        cover=_enum(pb.Cover, options.cover),
    )


def info_request(options: Options | None) -> pb.GetServerInfoRequest:
    return pb.GetServerInfoRequest(options=options_message(options) if options else None)


def still_request(frame: Frame, options: Options | None) -> pb.ProtectRequest:
    request = pb.ProtectRequest(options=options_message(options or Options()))
    _fill(request, frame)
    return request


def frame_request(frame: Frame, frame_id: int) -> pb.ProtectStreamRequest:
    if not 0 <= frame_id < 2**64:
        raise RequestError(f"frame_id cannot be {frame_id}")
    request = pb.ProtectStreamRequest(frame_id=frame_id)
    if frame.timestamp_s is not None:
        if not (math.isfinite(frame.timestamp_s) and abs(frame.timestamp_s) < 9e12):
            raise RequestError(f"timestamp_s cannot be {frame.timestamp_s}")
        request.timestamp_us = round(frame.timestamp_s * 1e6)
    _fill(request, frame)
    return request


def _enum(kind: Any, value: str) -> Any:
    name = kind.DESCRIPTOR.name.lower()
    known = {key.lower().removeprefix(f"{name}_"): number for key, number in kind.items() if number}
    if value not in known:
        raise RequestError(f"{name} must be one of {', '.join(known)}, not {value!r}")
    return known[value]


def _read_file(path: Path) -> bytes:
    try:
        return read_image_file(path)
    except LimitError as error:
        raise RequestError(f"{path}: {error}", "over_limit") from None


def _fill(request: pb.ProtectRequest | pb.ProtectStreamRequest, frame: Frame) -> None:
    """Sets the image in place, since nesting a finished message would copy the pixels again."""
    image = frame.image
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.shape[2:] != (3,):
            raise RequestError(f"pixels must be H x W x 3 uint8, not {image.shape} {image.dtype}")
        request.image.raw.height, request.image.raw.width = image.shape[:2]
        request.image.raw.pixels = image.tobytes()
    elif isinstance(image, str | Path):
        request.image.encoded = _read_file(Path(image))
    elif isinstance(image, bytes | bytearray | memoryview):
        request.image.encoded = bytes(image)
    else:
        raise RequestError(
            f"a picture must be bytes, a path or an array, not {type(image).__name__}"
        )
    if frame.aligned:
        request.hints.aligned = True
    if frame.wraps:
        request.hints.wraps = True
    if frame.landmarks_xy is not None:
        faces = np.asarray(frame.landmarks_xy, np.float32)
        if faces.shape[1:] != (5, 2):
            raise RequestError(f"landmarks_xy must be K x 5 x 2, not {faces.shape}")
        for face in faces.tolist():
            points = zip(pb.Landmarks.DESCRIPTOR.fields, face, strict=True)
            request.hints.landmarks.add(**{at.name: pb.Point(x=x, y=y) for at, (x, y) in points})
