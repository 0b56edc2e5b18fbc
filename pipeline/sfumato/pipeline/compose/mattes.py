"""What is worked out once for each virtual face that is shown in a scene."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sfumato.pipeline.cache import Lookup, ReusePolicy
from sfumato.pipeline.compose import shapes
from sfumato.pipeline.compose.light import Studio
from sfumato.pipeline.compose.parsing import maps_of
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import NewHead


@dataclass(frozen=True, eq=False, repr=False)
class Matte:
    """Which part of a virtual face's crop is head, how it is lit, and its lips' and eyes' marks."""

    alpha: np.ndarray
    studio: Studio
    marks: np.ndarray


_MATTE = ReusePolicy[int, Matte]("matte, by its virtual face's serial")


def mattes_of(kit: Kit, heads: Sequence[NewHead]) -> list[Matte | None]:
    lookup = Lookup(_MATTE)
    for head in heads:
        lookup.add(head.face.cache, head.virtual.serial)
    return lookup.fill(kit.each(_mattes, [heads[row] for row in lookup.missing]))


def _mattes(kit: Kit, heads: Sequence[NewHead]) -> list[Matte]:
    backend, side = kit.backend, kit.framing.parser_px
    crops = [backend.upload(head.crop) for head in heads]
    small = kit.cut(crops, [kit.framing.from_crop(side)] * len(heads), side)
    outputs = kit.run("matte", virtual=backend.stack([head.virtual.crop for head in heads]))
    outputs |= kit.run(kit.setup.scene_parser, crop=small)
    mattes = []
    for head, maps in zip(heads, maps_of(kit, outputs)[0], strict=True):
        layout, alpha = maps["layout"], shapes.trim(maps["alpha"], maps["layout"])
        studio = Studio.of(head.crop, shapes.skin_of(layout), shapes.features_of(layout))
        mattes.append(Matte(alpha, studio, maps["marks"]))
    return mattes
