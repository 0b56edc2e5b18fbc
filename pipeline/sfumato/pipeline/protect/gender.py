"""The steps that hide gender: a SAN member retouches the real face, or a drawn one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sfumato.pipeline.cache import Lookup, ReusePolicy
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import (
    LEAST_CHANGE,
    Masked,
    NewHead,
    PosedFace,
    Retouched,
    Subject,
    VirtualFace,
    real_crops,
)
from sfumato.pipeline.protect.hider import has_identity, write_identity
from sfumato.pipeline.track.looks import member_of
from sfumato.runtime.backend import Buffer

_DRAWN_STRENGTH = 0.6  # Little gender is left in a drawn face, and a full push costs matching.
# Those of the first face that was drawn for a look's seed, so that its SAN does not flicker.
_DRAWN_LABELS = ReusePolicy[bytes, np.ndarray]("labels of the drawn face")


@dataclass(frozen=True, eq=False, repr=False)
class Drawn:
    """A new head that still needs its SAN. DisenNet's `change` has not been looked at yet."""

    subject: Subject
    virtual: VirtualFace
    patch: Buffer
    change: Buffer


class _Push(NamedTuple):
    member: int
    patch: Buffer
    labels: np.ndarray
    strength: float


def retouch(kit: Kit, subjects: Sequence[Subject]) -> list[Retouched | Masked]:
    """Run each real face through its member, and through all of them if the caller asked."""
    patches = kit.backend.split(real_crops(kit, subjects, kit.framing.crop_px))
    orders = []
    for subject, patch in zip(subjects, patches, strict=True):
        options = subject.face.picture.options
        members = range(kit.setup.members) if options.all_members else [_member(kit, subject)]
        orders.append([_Push(n, patch, subject.labels, options.strength) for n in members])
    pushed = iter(_push(kit, [push for order in orders for push in order])[0])
    outcomes: list[Retouched | Masked] = []
    for subject, order in zip(subjects, orders, strict=True):
        crops = {push.member: crop for push in order if (crop := next(pushed)) is not None}
        if len(crops) < len(order):
            outcomes.append(Masked(subject.face))
        else:
            every = tuple(crops.values()) if subject.face.picture.options.all_members else ()
            outcomes.append(Retouched(subject, crops[_member(kit, subject)], every))
    return outcomes


def draw_neutral(kit: Kit, faces: Sequence[PosedFace]) -> list[Drawn]:
    """Take gender out of each identity, and write what is left into the virtual face."""
    subjects = [face.subject for face in faces]
    neutral = kit.run(
        "neutral",
        embedding=kit.column([subject.embedding for subject in subjects]),
        labels=kit.column([subject.labels for subject in subjects]),
    )
    wanted = {"embedding": neutral["neutral"]}
    if size := kit.setup.second_size:  # Withheld, since it would bring the gender back.
        wanted["second"] = kit.column([np.zeros(size)] * len(faces))
    rows = kit.rows(write_identity(kit, faces, wanted))
    return [
        Drawn(face.subject, face.virtual, row["protected"], row["change"])
        for face, row in zip(faces, rows, strict=True)
    ]


def retouch_drawn(kit: Kit, faces: Sequence[Drawn]) -> list[NewHead | Masked]:
    pushes = [
        _Push(
            _member(kit, face.subject),
            face.patch,
            labels,
            _DRAWN_STRENGTH * face.subject.face.picture.options.strength,
        )
        for face, labels in zip(faces, _drawn_labels(kit, faces), strict=True)
    ]
    crops, (changes,) = _push(kit, pushes, kit.backend.stack([face.change for face in faces]))
    return [
        NewHead(face.subject, crop, face.virtual)
        if crop is not None
        and has_identity(face.subject, change)
        and np.isfinite(push.labels).all()
        else Masked(face.subject.face)
        for face, push, crop, change in zip(faces, pushes, crops, changes.tolist(), strict=True)
    ]


def _member(kit: Kit, subject: Subject) -> int:
    asked = subject.face.picture.options.member
    return member_of(subject.seed, kit.setup.members) if asked is None else asked


def _drawn_labels(kit: Kit, faces: Sequence[Drawn]) -> list[np.ndarray]:
    """The labels of the faces that the hider drew, which are not those of the real ones."""
    lookup, read = Lookup(_DRAWN_LABELS), []
    for face in faces:
        lookup.add(face.subject.face.cache, face.subject.seed)
    if new := [faces[row] for row in lookup.missing]:
        framing = kit.framing
        views = kit.cut(
            [kit.backend.quantise(face.patch) for face in new],
            [framing.to_matcher(framing.crop_xy)] * len(new),
            framing.matcher_px,
        )
        read = list(kit.backend.download(kit.run("labels", face=views)["labels"]))
    return [np.asarray(labels) for labels in lookup.fill(read)]


def _push(
    kit: Kit, pushes: Sequence[_Push], *also: Buffer
) -> tuple[list[np.ndarray | None], list[np.ndarray]]:
    """Each push's crop, or `None` if it changed nothing. `also` comes in the same download."""
    rows = defaultdict(list)
    for row, push in enumerate(pushes):
        rows[push.member].append(row)
    buffers = list(also)
    for member, group in rows.items():
        outputs = kit.run(
            f"san{member}",
            crop=kit.backend.stack([pushes[row].patch for row in group]),
            labels=kit.column([pushes[row].labels for row in group]),
            strength=kit.column([np.full((1, 1, 1), pushes[row].strength) for row in group]),
        )
        buffers += [kit.backend.quantise_all(outputs["protected"]), outputs["change"]]
    arrays = iter(kit.backend.download_all(buffers))
    others = [next(arrays) for _ in also]
    crops: list[np.ndarray | None] = [None] * len(pushes)
    for group in rows.values():
        for row, crop, change in zip(group, next(arrays), next(arrays), strict=True):
            crops[row] = crop if LEAST_CHANGE < change < np.inf else None
    return crops, others
