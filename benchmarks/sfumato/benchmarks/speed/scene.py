"""The frames of a load: a real clip, at a chosen size and with a chosen number of faces."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from sfumato.media.codec import check_size, decode_image, encode_image
from sfumato.media.video import is_video, read_video
from sfumato.pipeline.errors import InputError

MAX_FRAMES = 300
Size = tuple[int, int]
Box = tuple[float, float, float, float]
_GREY = (128, 128, 128)


def parse_size(text: str) -> Size:
    width, _, height = text.lower().partition("x")
    if not (width.isdecimal() and height.isdecimal() and int(width) and int(height)):
        raise InputError(f"a resolution looks like 1280x720, not {text!r}")
    check_size(int(width), int(height))
    return int(width), int(height)


def pictures(clip: Path) -> Iterator[Image.Image]:
    """The first frames of a video, or a still."""
    try:
        if not is_video(clip):
            yield Image.fromarray(decode_image(clip.read_bytes()))
            return
        for frame in islice(read_video(clip), MAX_FRAMES):
            yield Image.fromarray(frame.image)
    except InputError as error:
        raise InputError(f"{clip}: {error}") from error


def frame_rate(clip: Path) -> float:
    """0 for a still."""
    return float(next(read_video(clip)).shown.rate) if is_video(clip) else 0.0


def jpeg_frames(clip: Path, size: Size | None = None) -> list[bytes]:
    """The clip, scaled to fit `size` with grey bars."""
    return [_jpeg(ImageOps.pad(p, size, color=_GREY) if size else p) for p in pictures(clip)]


def crowd_frames(clip: Path, boxes: Sequence[Box | None], faces: int, size: Size) -> list[bytes]:
    """A grid of `faces` copies of the head in `boxes`, (x, y, width, height) for each frame.

    Each copy is at another moment of the clip, so that they do not all turn at once.
    """
    found = np.array([box for box in boxes if box])
    if not len(found):
        raise InputError(f"{clip}: no face was found, so none can be repeated")
    columns = max(
        range(1, faces + 1), key=lambda n: min(size[0] / n, size[1] / math.ceil(faces / n))
    )
    cell = min(size[0] // columns, size[1] // math.ceil(faces / columns))
    if cell < 48:
        raise InputError(f"{faces} faces do not fit into {size[0]}x{size[1]}")
    reach = np.median(found[:, 2:].max(axis=1))
    heads = []
    for picture, box in zip(pictures(clip), boxes, strict=True):
        if box:
            x, y = box[0] + box[2] / 2, box[1] + box[3] / 2
            head = picture.crop((x - reach, y - reach, x + reach, y + reach))
            heads.append(head.resize((cell, cell)))
    cycle = heads + heads[-2:0:-1]
    frames = []
    for moment in range(len(heads)):
        canvas = Image.new("RGB", size, _GREY)
        for face in range(faces):
            head = cycle[(moment + face * len(cycle) // faces) % len(cycle)]
            canvas.paste(head, (face % columns * cell, face // columns * cell))
        frames.append(_jpeg(canvas))
    return frames


def _jpeg(picture: Image.Image) -> bytes:
    return encode_image(np.asarray(picture), "jpeg")
