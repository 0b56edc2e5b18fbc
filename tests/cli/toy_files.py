"""Files for the toy engine, whose grey level is their tag."""

from pathlib import Path

from PIL import Image

from tests.media.clips import write_clip
from tests.server.toys import picture


def photo(name, tag):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture(tag, 16, 16)).save(path)
    return path


def tag_in(file):
    """The tag of the input that the toy engine made this file from."""
    with Image.open(file) as image:
        return 255 - image.getpixel((0, 0))[0]


def clip(name, tags=(40, 80, 120), times_ms=None):
    return write_clip(Path(name), [picture(tag, 32, 48) for tag in tags], times_ms)
