"""Image files to upright sRGB pixels, and back."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, TiffImagePlugin, UnidentifiedImageError
from PIL.PngImagePlugin import PngInfo

from sfumato.media import projection
from sfumato.media.errors import InputError, LimitError
from sfumato.media.jpeg import decode_jpeg, encode_jpeg

MAX_PIXELS = 80_000_000
# A thin picture is padded for the detector, so its area says little about its cost.
MAX_SIDE = 32_768
MAX_FILE_BYTES = 2**30
IMAGE_SUFFIXES = frozenset(
    f".{name}"
    for group in (
        "jpg jpeg jpe jfif mpo png apng webp gif",
        "heic heif hif avif tif tiff bmp jp2 ppm pgm",
    )
    for name in group.split()
)

# Pillow knows many more, among them EPS, which it hands to another program.
_FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "JPEG2000", "PPM"]
# The light client goes without HEIF, and may have an older Pillow.
if not find_spec("PIL.AvifImagePlugin"):
    _FORMATS.remove("AVIF")
with suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()
    _FORMATS.insert(3, "HEIF")
_UNREAD_TIFF = (
    "the TIFF is damaged, or of a kind that cannot be read, such as floating-point colour or "
    "32-bit integers; save it with 8 or 16 bits"
)
# What Pillow's plug-ins raise on a damaged file.
_DAMAGE = (
    OSError,
    SyntaxError,
    ValueError,
    EOFError,
    RuntimeError,
    TypeError,
    IndexError,
    struct.error,
)


def decode_image(
    data: bytes,
    max_pixels: int = MAX_PIXELS,
    memory: Callable[[int], np.ndarray | None] | None = None,
) -> np.ndarray:
    """Returns the file's first picture as H x W x 3 uint8 sRGB, upright. It may be read-only.

    Transparent parts become white. `memory` may lend so many bytes for a plain JPEG to be decoded
    into, such as a GPU's pinned memory.

    Raises:
        LimitError: The header declares more than `max_pixels` or `MAX_SIDE`; nothing was decoded.
        InputError: The bytes are not an image, or are damaged.
    """
    image = open_image(data, max_pixels)
    with damage_reported(image):
        if _is_plain_jpeg(image):
            # Camera frames come this way. Pillow, which copies twice, judges any that are flawed.
            with suppress(ValueError):
                size = 3 * image.width * image.height
                return decode_jpeg(data, memory(size) if memory else None)
        return upright_pixels(image)


def encode_image(
    image_rgb: np.ndarray,
    encoding: Literal["jpeg", "png"],
    quality: int = 90,
    *,
    wraps: bool = False,
) -> bytes:
    """Encodes H x W x 3 uint8 RGB. `quality` (1 to 100) applies to JPEG.

    There is no metadata, but for the equirectangular projection tag of a picture that `wraps`.
    """
    if encoding == "jpeg":
        jpeg = encode_jpeg(image_rgb, quality)
        return projection.tagged_jpeg(jpeg) if wraps else jpeg
    file, tags = BytesIO(), PngInfo()
    if wraps:
        tags.add_itxt(projection.PNG_KEY, projection.XMP)
    # Photographs shrink by only a tenth at PNG's default level, which takes several times longer.
    Image.fromarray(image_rgb).save(file, "png", compress_level=1, pnginfo=tags)
    return file.getvalue()


def read_image_file(path: Path) -> bytes:
    """Raises LimitError, and reads nothing, if the file is too large to be an image."""
    _checked_bytes(path)
    return path.read_bytes()


def _checked_bytes(path: Path) -> int:
    # Even for its header, Pillow reads all of a WebP, AVIF or HEIC file.
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise LimitError(f"the file has {size:,} bytes; an image may have up to 1 GiB")
    return size


def open_image(file: bytes | Path, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Reads and checks the header only. Raises as `decode_image` does."""
    if not (_checked_bytes(file) if isinstance(file, Path) else len(file)):
        raise InputError("the image is empty (0 bytes)")
    try:
        image = Image.open(file if isinstance(file, Path) else BytesIO(file), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise LimitError(f"the image has more than the limit of {max_pixels:,} pixels") from error
    except UnidentifiedImageError as error:
        with file.open("rb") if isinstance(file, Path) else BytesIO(file) as start:
            if start.read(4) in TiffImagePlugin.PREFIXES:
                raise InputError(_UNREAD_TIFF) from error
        known = ", ".join(_FORMATS)
        raise InputError(f"not an image, or its header is damaged (known: {known})") from error
    except PermissionError:
        raise
    except _DAMAGE as error:
        raise InputError(f"the image's header is damaged: {error}") from error
    check_size(image.width, image.height, max_pixels)
    if (image.format, image.mode) == ("TIFF", "I"):  # whose white is unknown
        raise InputError(_UNREAD_TIFF)
    return image


def image_wraps(file: bytes | Path) -> bool:
    """Whether the image is tagged as a full equirectangular panorama. Reads the header only."""
    with open_image(file) as image:
        return projection.is_equirectangular(image)


def page_count(file: bytes | Path) -> int:
    """How many pictures a still holds, of which only one is decoded."""
    with open_image(file) as image, damage_reported(image):
        # A phone's JPEG may hold a preview or a gain map of the same picture.
        return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


@contextmanager
def damage_reported(image: Image.Image) -> Iterator[None]:
    """Turns whatever Pillow raises while it decodes `image` into an InputError."""
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"the {image.format} image is damaged: {error}") from error


def check_size(width: int, height: int, max_pixels: int = MAX_PIXELS) -> None:
    if max(width, height) > MAX_SIDE:
        raise LimitError(
            f"the image is {width} x {height}, more than the limit of {MAX_SIDE:,} pixels a side"
        )
    if width * height > max_pixels:
        raise LimitError(
            f"the image is {width} x {height}, more than the limit of {max_pixels:,} pixels"
        )


def upright_pixels(image: Image.Image) -> np.ndarray:
    """Decodes an open image's current picture as `decode_image` does, with Pillow's own errors."""
    ImageOps.exif_transpose(image, in_place=True)
    profile = image.info.get("icc_profile")
    if image.mode == "F":
        grey = np.nan_to_num(np.asarray(image))
        # Filters overshoot a little. Far beyond 1, there is no telling where white lies.
        if grey.max() > 2:
            raise InputError(
                f"the image holds floating-point values up to {grey.max():g}, and white must be 1; "
                "save it with 8 or 16 bits"
            )
        image = Image.fromarray((255 * grey.clip(0, 1)).round().astype(np.uint8))
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey at 255, leaving it white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if transform := _to_srgb(profile, image.mode):
        image = transform.apply(image)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _is_plain_jpeg(image: Image.Image) -> bool:
    return (
        (image.format, image.mode) == ("JPEG", "RGB")
        and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        and _to_srgb(image.info.get("icc_profile"), "RGB") is None
    )


def _to_srgb(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The output carries no profile, so wide-gamut and print colours must be converted."""
    return _build_transform(profile, mode) if profile else None


@lru_cache(maxsize=2)
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.getOpenProfile(BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        # Viewers, too, ignore a profile that is damaged or made for another colour space.
        return None
