"""Writes each face's identity into its virtual face. Only embeddings cross here."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import (
    LEAST_CHANGE,
    Masked,
    NewHead,
    PosedFace,
    Subject,
    real_crops,
)
from sfumato.pipeline.protect.refine import one_pass, refine
from sfumato.runtime.backend import Buffer

Identify = Callable[[Kit, Sequence[Subject]], dict[str, Buffer]]


def identities(kit: Kit, subjects: Sequence[Subject]) -> dict[str, Buffer]:
    """Their own: `embedding`, and `second` if all need one."""
    columns = {"embedding": kit.column([subject.embedding for subject in subjects])}
    if all(subject.face.picture.needs_second for subject in subjects):
        columns["second"] = _seconds(kit, subjects)
    return columns


def _seconds(kit: Kit, subjects: Sequence[Subject]) -> Buffer:
    backend, unread = kit.backend, [one.view for one in subjects if not one.second.size]
    if not unread:
        return kit.column([subject.second for subject in subjects])
    read = backend.split(kit.run("encoder2", face=backend.stack(unread))["second"])
    return backend.stack(
        [kit.column([one.second]) if one.second.size else read.pop(0) for one in subjects]
    )


def hide(
    kit: Kit, faces: Sequence[PosedFace], identify: Identify = identities, force: float = 1
) -> list[NewHead | Masked]:
    """A `force` under 1 draws milder features."""
    outcomes: dict[PosedFace, NewHead | Masked] = {}
    for refined in (False, True):
        group = [f for f in faces if f.subject.face.picture.options.refines_faces == refined]
        if not group:
            continue
        wanted = identify(kit, [face.subject for face in group])
        if refined:
            pictures = [face.subject.face.picture for face in group]
            outputs = refine(kit, _canvases(kit, group, force) | wanted, pictures)
        else:
            outputs = write_identity(kit, group, wanted, force)
        crops, changes = kit.backend.download_all(
            [kit.backend.quantise_all(outputs["protected"]), outputs["change"]]
        )
        for face, crop, change in zip(group, crops, changes.tolist(), strict=True):
            sound = has_identity(face.subject, change)
            outcomes[face] = (
                NewHead(face.subject, crop, face.virtual) if sound else Masked(face.subject.face)
            )
    return [outcomes[face] for face in faces]


def write_identity(
    kit: Kit, faces: Sequence[PosedFace], wanted: Mapping[str, Buffer], force: float = 1
) -> dict[str, Buffer]:
    """DisenNet's `protected` crops, and the `change` of each, for `has_identity` to judge."""
    return one_pass(kit, {**wanted, **_canvases(kit, faces, force)})


def _canvases(kit: Kit, faces: Sequence[PosedFace], force: float) -> dict[str, Buffer]:
    rows = [_blended(kit, face) for face in faces]
    columns = {name: kit.backend.stack([row[name] for row in rows]) for name in rows[0]}
    if kit.setup.takes_force:
        columns["force"] = kit.column([np.full((1, 1, 1), force)] * len(faces))
    return columns


def has_identity(subject: Subject, change: float) -> bool:
    """A bare virtual face matches nobody. A blend with the real face may need no change."""
    blended = subject.face.picture.options.strength < 1
    return (-1 if blended else LEAST_CHANGE) < change < np.inf


def _blended(kit: Kit, face: PosedFace) -> dict[str, Buffer]:
    strength = face.subject.face.picture.options.strength
    if strength == 1:
        return face.virtual.inputs
    return kit.run(
        "blend",
        real=real_crops(kit, [face.subject], kit.framing.crop_px),
        virtual=face.virtual.crop,
        strength=kit.column([np.full((1, 1, 1), strength)]),
    )
