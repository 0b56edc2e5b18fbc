"""Keyed looks: which virtual person, and which SAN member, a face gets."""

import hashlib
import hmac

import numpy as np

LOOK_SIZE = 512


def look_seed(secret: bytes, *parts: bytes | str) -> bytes:
    """An HMAC over the parts, each with its length so that no two lists read the same."""
    encoded = (
        part.encode(errors="surrogateescape") if isinstance(part, str) else part for part in parts
    )
    return hmac.digest(
        secret, b"".join(len(part).to_bytes(8, "big") + part for part in encoded), "sha256"
    )


def member_of(seed: bytes, members: int) -> int:
    return int.from_bytes(look_seed(seed, "member"), "big") % members


def look_shares(seed: bytes, size: int) -> np.ndarray:
    """Numbers between 0 and 1 that follow from a seed. NumPy's own may change with its version."""
    return (np.frombuffer(hashlib.shake_256(seed).digest(4 * size), "<u4") + 0.5) / 2**32


def look_noise(seed: bytes, size: int = LOOK_SIZE) -> np.ndarray:
    """Gaussian noise that follows from a seed."""
    radius, angle = look_shares(seed, 2 * size).reshape(2, size)
    return (np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle)).astype(np.float32)
