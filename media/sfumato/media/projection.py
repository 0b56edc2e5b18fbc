"""The projection tag of a 360° picture: the only metadata that is read and written again."""

import re
import struct
from pathlib import Path
from typing import BinaryIO

from PIL import Image

XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" '
    'GPano:ProjectionType="equirectangular"/></rdf:RDF></x:xmpmeta>'
)
PNG_KEY = "XML:com.adobe.xmp"
_JPEG_KEY = b"http://ns.adobe.com/xap/1.0/\0"
# Version 1 of Google's Spherical Video: a box in the track, known by its UUID.
_MP4_TAG = bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + (
    b'<?xml version="1.0"?><rdf:SphericalVideo '
    b'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" '
    b'xmlns:GSpherical="http://ns.google.com/videos/1.0/spherical/">'
    b"<GSpherical:Spherical>true</GSpherical:Spherical>"
    b"<GSpherical:Stitched>true</GSpherical:Stitched>"
    b"<GSpherical:StitchingSoftware>unknown</GSpherical:StitchingSoftware>"
    b"<GSpherical:ProjectionType>equirectangular</GSpherical:ProjectionType>"
    b"</rdf:SphericalVideo>"
)


def is_equirectangular(image: Image.Image) -> bool:
    """Whether an open image is a full panorama, whose left and right edges meet."""
    xmp = image.info.get("xmp") or image.info.get(PNG_KEY) or ""
    text = xmp.decode(errors="replace") if isinstance(xmp, bytes) else str(xmp)

    def value(name: str) -> str | None:
        # XMP allows both an attribute and an element, under any prefix.
        found = re.search(rf""":{name}(?:\s*=\s*["']|>\s*)(\w+)""", text)
        return found[1].lower() if found else None

    widths = {value("CroppedAreaImageWidthPixels"), value("FullPanoWidthPixels")} - {None}
    return value("ProjectionType") == "equirectangular" and len(widths) < 2


def tagged_jpeg(jpeg: bytes) -> bytes:
    """Adds the tag to a JPEG of our own, after the JFIF segment that must come first."""
    payload, at = _JPEG_KEY + XMP.encode(), 4 + int.from_bytes(jpeg[4:6])
    return b"".join([jpeg[:at], struct.pack(">HH", 0xFFE1, 2 + len(payload)), payload, jpeg[at:]])


def tag_mp4(path: Path) -> None:
    """Adds the tag, which PyAV cannot write, to the first track of an MP4 of our own.

    The index is at the end of such a file, so no picture moves.
    """
    box = struct.pack(">I4s", 8 + len(_MP4_TAG), b"uuid") + _MP4_TAG
    with path.open("r+b") as file:
        for kind in (b"moov", b"trak"):
            start, size = _find_box(file, kind)
            file.seek(start)
            file.write(struct.pack(">I4s", size + len(box), kind))
        file.seek(start + size)
        rest = file.read()
        file.seek(start + size)
        file.write(box + rest)


def _find_box(file: BinaryIO, kind: bytes) -> tuple[int, int]:
    while True:
        start = file.tell()
        size, found, long_size = struct.unpack(">I4sQ", file.read(16))
        if found == kind:
            return start, size
        file.seek(start + (long_size if size == 1 else size))
