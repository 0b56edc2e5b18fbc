"""The crops that a head is drawn from: each is prepared once, and fades in over the last."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from sfumato.pipeline.cache import Entry, Lookup, ReusePolicy
from sfumato.pipeline.compose import mesh
from sfumato.pipeline.compose.placing import Placing
from sfumato.pipeline.compose.square import Square, as_pairs
from sfumato.pipeline.kit import Kit
from sfumato.runtime.backend import Buffer

FADE_S = 0.4
_SHARPNESS = 8  # Its place in the light.
_SHARPER = 1.1  # Faces differ by this much in one focus, and needless blur is the worse error.
_MOST_BLUR_PX, _SAME_BLUR_PX = 2.5, 0.5  # More would cost matching.


@dataclass(eq=False, repr=False)
class Texture:
    """`numbers` and `maps` are what the `compose` graph takes of a crop, beside its pixels."""

    crop: np.ndarray
    numbers: dict[str, np.ndarray]
    maps: dict[str, Buffer]
    _last: tuple[int, float, Buffer] = field(default=(0, 0.0, None))

    def pixels(self, kit: Kit, side: int, light: np.ndarray, shown_px: float) -> Buffer:
        """As soft as a face in that `light` is. To be shown small softens it already."""
        ratio = self.numbers["own_light"][_SHARPNESS] / (_SHARPER * light[_SHARPNESS] + 1e-3)
        variance = 2.2 * (ratio**2 - 1) - (0.5 * len(self.crop) / shown_px) ** 2
        blur_px = min(math.sqrt(max(variance, 0)), _MOST_BLUR_PX)
        if self._last[0] != side or abs(self._last[1] - blur_px) > _SAME_BLUR_PX:
            crop = cv2.GaussianBlur(self.crop, (0, 0), blur_px) if blur_px else self.crop
            cut = kit.cut([kit.backend.upload(crop)], [kit.framing.from_crop(side)], side)
            self._last = side, blur_px, cut
        return self._last[2]


class _Source(NamedTuple):
    """A seed stands for one look, and so one mode and one key. A blend holds its own frame."""

    serial: int
    seed: bytes
    is_blend: bool
    since_s: float

    def fades_to(self, new: "_Source") -> bool:
        return self.seed == new.seed and not (self.is_blend or new.is_blend)

    def serves(self, new: "_Source") -> bool:
        """One fade ends before the next begins."""
        fading = self.fades_to(new) and new.since_s - self.since_s < FADE_S
        return fading or self.serial == new.serial


_TEXTURE = ReusePolicy[_Source, Texture]("texture", _Source.serves)
_FADING = ReusePolicy[None, Entry[Texture]]("the texture that is fading out")


def textures_of(kit: Kit, placings: Sequence[Placing]) -> list[list[tuple[Texture, float]]]:
    """For each head, what to draw in order, each with its opacity. Nothing, after a fault."""
    lookup, fades = Lookup(_TEXTURE), []
    for head, moment, _, step_s in placings:
        cache, is_blend = head.face.cache, head.face.picture.options.strength < 1
        source = _Source(head.serial, head.subject.seed, is_blend, moment.clock_s - step_s)
        last, entry = lookup.kept(cache), lookup.add(cache, source)
        if entry.uses == 1:
            cache.pop(_FADING, None)
            if last and last.source.fades_to(source):
                cache.keep(_FADING, last)
        if (share := (moment.clock_s - entry.source.since_s) / FADE_S) >= 1:
            cache.pop(_FADING, None)
        fades.append((cache.last(_FADING), share))
    made = kit.each(_prepare, [placings[row].head.crop for row in lookup.missing])
    return [
        _layers(old.value if old else None, new, share) if new else []
        for new, (old, share) in zip(lookup.fill(made), fades, strict=True)
    ]


def _layers(old: Texture | None, new: Texture, share: float) -> list[tuple[Texture, float]]:
    """One of the two is always opaque, so that nothing shows through."""
    if old is None:
        return [(new, 1.0)]
    return [(old, min(2 - 2 * share, 1)), (new, min(2 * share, 1))]


def _prepare(kit: Kit, crops: Sequence[np.ndarray]) -> list[Texture | None]:
    frames, side = list(map(kit.backend.upload, crops)), kit.framing.parser_px
    whole = Square.of(np.eye(2, 3), kit.framing.crop_px)
    readings = mesh.read(kit, [(frame, mesh.mesh_view(whole)) for frame in frames])
    mattes = kit.run("matte", crop=kit.cut(frames, [whole.to_pixels(side)] * len(crops), side))
    rows = zip(crops, readings, kit.rows(mattes), strict=True)
    return [_texture(crop, whole, own, maps) if own else None for crop, own, maps in rows]


def _texture(
    crop: np.ndarray, whole: Square, own: mesh.MeshReading, maps: dict[str, Buffer]
) -> Texture:
    numbers = {
        "own_points": as_pairs(whole.shares(own.points)),
        "own_marks": as_pairs(whole.shares(own.marks)),
        "own_expression": own.expression * (1, 1, 1, 0, 0),  # Its eyes and brows are at rest.
        "own_light": own.light,
    }
    return Texture(crop, numbers, maps)
