"""One picture to protect."""

from dataclasses import dataclass, field

import numpy as np

from sfumato.pipeline.errors import InputError
from sfumato.pipeline.options import Options
from sfumato.pipeline.track.stream import Stream


@dataclass(frozen=True, eq=False)
class Job:
    """
    Attributes:
        image: H x W x 3 uint8 RGB. It is never written to.
        stream: The camera or video that this frame belongs to; `None` for a still.
        landmarks_xy: K x 5 x 2 from the caller's detector.
        aligned: The image is one square crop, aligned as FFHQ is. With this or with landmarks,
            our detector still looks for other faces whenever the background is returned.
        timestamp_s: Capture time within the stream. Without it, 30 frames/s is assumed.
        progressive: The image is known not to be interlaced, so the engine need not look.
        wraps: Its left edge continues its right one, as an equirectangular picture's does.
    """

    image: np.ndarray = field(repr=False)
    options: Options = field(default_factory=Options)
    stream: Stream | None = None
    landmarks_xy: np.ndarray | None = field(default=None, repr=False)
    aligned: bool = False
    timestamp_s: float | None = None
    progressive: bool = False
    wraps: bool = False

    def check(self) -> None:
        image = self.image
        if not isinstance(image, np.ndarray):
            raise InputError(f"the image must be a NumPy array, not {type(image).__name__}")
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise InputError(
                f"the image must be H x W x 3 uint8 RGB, not {image.shape} {image.dtype}"
            )
        if self.aligned and image.shape[0] != image.shape[1]:
            raise InputError(
                f"an aligned crop must be square, not {image.shape[1]} x {image.shape[0]}"
            )
        if self.timestamp_s is not None and not np.isfinite(self.timestamp_s):
            raise InputError("the timestamp must be finite")
        if self.options.visits and self.stream is None:
            raise InputError("visits need a stream, and this is a still")
        if self.landmarks_xy is None:
            return
        points = np.asarray(self.landmarks_xy)
        if self.aligned:
            raise InputError("send either an aligned crop or landmarks, not both")
        if points.ndim != 3 or points.shape[1:] != (5, 2):
            raise InputError(f"landmarks must be K x 5 x 2, not {points.shape}")
        size = np.array(image.shape[1::-1])
        middles = points.mean(1)
        if not (
            (np.abs(points - size / 2) <= size).all() and ((middles >= 0) & (middles <= size)).all()
        ):
            raise InputError("landmarks must be finite pixel positions of a face inside the image")
