"""Turns each identity by a secret rotation before it is drawn."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect import hider
from sfumato.pipeline.protect.faces import Masked, NewHead, PosedFace, Subject
from sfumato.pipeline.track.looks import look_noise, look_seed
from sfumato.runtime.backend import Buffer

# Pseudonyms need only match each other, and at full force many are caricatures.
_FORCE = 0.8


def rotation_seed(secret: bytes, key: bytes | str) -> bytes:
    return look_seed(secret, key, "rotation")


def turn_for(kit: Kit, key: bytes | str) -> np.ndarray:
    return rotation(rotation_seed(kit.setup.secret, key), kit.setup.turn_shape)


@lru_cache(256)
def rotation(seed: bytes, shape: tuple[int, ...]) -> np.ndarray:
    """For each band of components, a quarter turn in each of a random set of planes.

    A pseudonym then lies at right angles to its owner. Galleries depend on every digit of this.
    """
    noise = look_noise(seed, int(np.prod(shape))).reshape(shape).astype(np.float64)
    axes, upper = np.linalg.qr(noise)
    axes *= np.sign(upper.diagonal(axis1=1, axis2=2))[:, None]  # Only one such result exists.
    half = axes[:, :, ::2] @ axes[:, :, 1::2].swapaxes(1, 2)
    return (half - half.swapaxes(1, 2)).astype(np.float32)


def turned(kit: Kit, subjects: Sequence[Subject], turns: Sequence[np.ndarray]) -> dict[str, Buffer]:
    outputs = kit.run("pseudonym", turn=kit.column(turns), **hider.identities(kit, subjects))
    return {"embedding": outputs["turned"], "second": outputs["turned_second"]}


def hide(kit: Kit, faces: Sequence[PosedFace]) -> list[NewHead | Masked]:
    def pseudonyms(kit: Kit, subjects: Sequence[Subject]) -> dict[str, Buffer]:
        return turned(kit, subjects, [turn_for(kit, s.face.picture.options.key) for s in subjects])

    return hider.hide(kit, faces, pseudonyms, _FORCE)
