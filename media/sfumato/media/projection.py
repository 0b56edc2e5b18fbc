"""The XMP tag of a 360° picture: the one piece of metadata that is read, and written again."""

import re
import struct

from PIL import Image

XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" '
    'GPano:ProjectionType="equirectangular"/></rdf:RDF></x:xmpmeta>'
)
PNG_KEY = "XML:com.adobe.xmp"
_JPEG_KEY = b"http://ns.adobe.com/xap/1.0/\0"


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
