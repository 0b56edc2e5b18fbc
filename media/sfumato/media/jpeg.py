"""The one JPEG coder. It releases the GIL, which Pillow holds while it encodes to memory."""

import numpy as np
import simplejpeg


def encode_jpeg(image_rgb: np.ndarray, quality: int = 90) -> bytes:
    """Encodes H x W x 3 uint8 RGB, with no metadata."""
    return simplejpeg.encode_jpeg(np.ascontiguousarray(image_rgb), quality, "RGB", "420")


def decode_jpeg(data: bytes, buffer: np.ndarray | None = None) -> np.ndarray:
    """The pixels as stored, ignoring every tag. Raises ValueError at the slightest damage.

    With a `buffer` of enough bytes, the result is a view of it.
    """
    return simplejpeg.decode_jpeg(data, "RGB", buffer=buffer)
