"""Writes each face's identity into its virtual face. Only the embedding crosses here."""

from collections.abc import Sequence

import numpy as np

from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import (
    LEAST_CHANGE,
    Dressed,
    Masked,
    NewHead,
    Subject,
    real_crops,
)
from sfumato.runtime.backend import Buffer


def hide(kit: Kit, faces: Sequence[Dressed]) -> list[NewHead | Masked]:
    outputs = write_identity(kit, faces, kit.column([face.subject.embedding for face in faces]))
    crops, changes = kit.backend.download_all(
        [kit.backend.quantise_all(outputs["protected"]), outputs["change"]]
    )
    return [
        NewHead(face.subject, crop, face.inputs)
        if has_identity(face.subject, change)
        else Masked(face.subject.face)
        for face, crop, change in zip(faces, crops, changes.tolist(), strict=True)
    ]


def write_identity(kit: Kit, faces: Sequence[Dressed], embeddings: Buffer) -> dict[str, Buffer]:
    """DisenNet's `protected` crops, and the `change` of each, for `has_identity` to judge."""
    rows = [_blended(kit, face) for face in faces]
    inputs = {name: kit.backend.stack([row[name] for row in rows]) for name in rows[0]}
    return kit.run("disennet", embedding=embeddings, **inputs)


def has_identity(subject: Subject, change: float) -> bool:
    """A bare virtual face matches nobody. A blend with the real face may need no change."""
    blended = subject.face.picture.options.strength < 1
    return (-1 if blended else LEAST_CHANGE) < change < np.inf


def _blended(kit: Kit, face: Dressed) -> dict[str, Buffer]:
    strength = face.subject.face.picture.options.strength
    if strength == 1:
        return face.inputs
    return kit.run(
        "blend",
        real=real_crops(kit, [face.subject], kit.framing.crop_px),
        virtual=face.inputs["crop"],
        strength=kit.column([np.full((1, 1, 1), strength)]),
    )
