"""What is worked out once for each virtual face that is shown in a scene."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sfumato.pipeline.compose import shapes
from sfumato.pipeline.compose.light import Studio
from sfumato.pipeline.compose.sight import maps_of
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import NewHead
from sfumato.runtime.backend import Buffer


@dataclass(frozen=True, eq=False, repr=False)
class Matte:
    """Which part of a virtual face's crop is head, how it is lit, and its lips' and eyes' marks."""

    virtual: Buffer
    alpha: np.ndarray
    studio: Studio
    marks: np.ndarray | None


def mattes_of(kit: Kit, heads: Sequence[NewHead]) -> list[Matte]:
    backend, side = kit.backend, kit.framing.parser_px
    kept = (head.face.memory.recall(Matte) for head in heads)
    mattes = {id(matte.virtual): matte for matte in kept if matte}
    # The earliest frame speaks for those that share its virtual face, as it would if it were alone.
    if new := {id(h.virtual): h for h in reversed(heads) if id(h.virtual) not in mattes}:
        firsts = list(new.values())[::-1]
        crops = [backend.upload(head.crop) for head in firsts]
        small = kit.cut(crops, [kit.framing.from_crop(side)] * len(new), side)
        outputs = kit.run("matte", virtual=backend.stack([head.virtual for head in firsts]))
        outputs |= kit.run("parser", crop=small)
        for head, seen in zip(firsts, maps_of(kit, outputs)[0], strict=True):
            layout, alpha = seen["layout"], shapes.trim(seen["alpha"], seen["layout"])
            studio = Studio.of(head.crop, shapes.skin_of(layout), shapes.features_of(layout))
            mattes[id(head.virtual)] = Matte(head.virtual, alpha, studio, seen.get("marks"))
    return [head.face.memory.keep(mattes[id(head.virtual)]) for head in heads]
