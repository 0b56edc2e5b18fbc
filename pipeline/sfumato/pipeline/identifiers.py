"""Public names for what depends on a secret or a key. Neither can be worked out from them."""

import hashlib
from functools import lru_cache
from importlib.metadata import version

from sfumato.pipeline.kit import Setup
from sfumato.pipeline.options import Options
from sfumato.pipeline.protect.modes import MODES
from sfumato.pipeline.protect.pseudonym import rotation_seed
from sfumato.pipeline.track.looks import look_seed
from sfumato.runtime.manifest import Manifest

# The crops of every mode without a rotation match the real person, and so each other.
IDENTITY_GALLERY = "identity"


def gallery_id(setup: Setup, options: Options) -> str:
    """Users store these with their galleries, so every digit must stay as it is."""
    if not MODES[options.mode].keyed:
        return IDENTITY_GALLERY
    seed = rotation_seed(setup.secret, options.key)
    return f"pseudonym-{_slow_digest(seed, f'gallery {setup.pseudonym_space}')[:16]}"


def fingerprint(setup: Setup, manifest: Manifest, backend: str) -> str:
    """The manifest holds the checksum of each file, and says which graphs are quantised."""
    secret = setup.secret and _slow_digest(look_seed(setup.secret, "fingerprint"), "fingerprint")
    limits = f"{setup.max_faces} {setup.smallest_face_px}"
    return look_seed(
        b"", version("sfumato"), manifest.model_dump_json(), backend, limits, secret
    ).hex()


@lru_cache(4096)
def _slow_digest(seed: bytes, purpose: str) -> str:
    """A gallery lets a thief try a key with one run of the generator. This costs more to try."""
    return hashlib.scrypt(seed, salt=purpose.encode(), n=2**15, r=8, p=1, maxmem=64 << 20).hex()
