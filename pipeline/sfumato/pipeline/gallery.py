"""Moves one stored pseudonym to another key."""

from pathlib import Path

from sfumato.media.codec import decode_image, encode_image, read_image_file
from sfumato.pipeline.engine import Engine
from sfumato.pipeline.errors import InputError

_JPEG_QUALITY = 95


def rekey_file(
    engine: Engine, source: Path, target: Path, old_key: bytes, new_key: bytes, *, any_look: bool
) -> None:
    """`target` appears whole, in the source's format, and never in place of another file."""
    if source.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError("crops are JPEG or PNG files")
    if target.exists():
        raise InputError(f"{target} already exists")
    crop = engine.rekey(decode_image(read_image_file(source)), old_key, new_key, any_look)
    target.parent.mkdir(parents=True, exist_ok=True)
    unfinished = target.with_name(f".{target.name}.unfinished")
    is_png = source.suffix.lower() == ".png"
    unfinished.write_bytes(encode_image(crop, "png" if is_png else "jpeg", _JPEG_QUALITY))
    unfinished.replace(target)
