"""Puts new heads in the place of real ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sfumato.pipeline.cache import Lookup, ReusePolicy
from sfumato.pipeline.compose.drawing import Pixels, Site, backdrops, new_heads
from sfumato.pipeline.compose.fits import fits_of
from sfumato.pipeline.compose.layers import Patch
from sfumato.pipeline.compose.outlines import outlines_of
from sfumato.pipeline.compose.placing import Placing
from sfumato.pipeline.compose.plate import Plate
from sfumato.pipeline.compose.textures import textures_of
from sfumato.pipeline.kit import Kit
from sfumato.pipeline.protect.faces import Masked, NewHead, Outcome
from sfumato.pipeline.results import Reason
from sfumato.pipeline.track import Moment
from sfumato.runtime.alignment import HEAD_VIEW, PATCH_MIDDLE, PATCH_VIEW
from sfumato.runtime.backend import Buffer


@dataclass(frozen=True, eq=False, repr=False)
class Fitted(NewHead):
    """A new head, ready for its scene. `backdrop` erases the real one, and `patches` are drawn."""

    backdrop: Patch
    patches: tuple[Patch, ...]


_PIXELS = ReusePolicy[object, list[Pixels]]("a new head's pixels")


def fit(
    kit: Kit, placings: Sequence[Placing], plates: Mapping[Moment, Plate]
) -> dict[Outcome, Outcome]:
    """What becomes of each head: it is `Fitted`, or `Masked`."""
    outcomes: dict[Outcome, Outcome] = {one.head: Masked(one.head.face) for one in placings}
    drawn = [pair for pair in zip(placings, textures_of(kit, placings), strict=True) if pair[1]]
    usual = [textures[-1][0].numbers["own_points"] for _, textures in drawn]
    fits, going = fits_of(kit, [one for one, _ in drawn], usual), []
    for (one, textures), real in zip(drawn, fits, strict=True):
        if isinstance(real, Reason):
            outcomes[one.head] = Masked(one.head.face, real)
        else:
            going.append((one, textures, real))
    outlines = outlines_of(kit, [one for one, *_ in going], [real.square for *_, real in going])
    sites = [
        Site(one, textures, real, outline, plates.get(one.moment))
        for (one, textures, real), outline in zip(going, outlines, strict=True)
        if outline
    ]
    lookup = Lookup(_PIXELS)
    for site in sites:
        lookup.add(site.placing.head.face.cache, site.source())
    heads = lookup.fill(new_heads(kit, [sites[row] for row in lookup.missing]))
    for site, backdrop, rows in zip(sites, backdrops(kit, sites), heads, strict=True):
        if backdrop and rows:
            outcomes[site.placing.head] = _fitted(site, backdrop, rows)
    return outcomes


def _fitted(site: Site, backdrop: Pixels, rows: Sequence[Pixels]) -> Fitted:
    head, square = site.placing.head, site.fit.square
    view, layers = square.view(PATCH_VIEW, PATCH_MIDDLE * 1j), zip(rows, site.textures, strict=True)
    patches = tuple(row.over(view, opacity) for row, (_, opacity) in layers)
    behind = backdrop.over(square.view(HEAD_VIEW))
    return Fitted(head.subject, head.crop, head.virtual, behind, patches)


def crop_in_scene(kit: Kit, canvas: Buffer, head: Fitted) -> np.ndarray:
    """A kept background comes from the composed frame, where bystanders are protected too."""
    to_crop = head.subject.to_crop
    crop = kit.backend.quantise(kit.cut([canvas], [to_crop], kit.framing.crop_px))
    for patch in head.patches:
        patch.moved(to_crop).paint(kit, crop)
    return kit.backend.download(crop)
