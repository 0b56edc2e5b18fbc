"""How a bundle wants its faces cut out. Every size that the pipeline uses comes from here."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sfumato.pipeline import geometry
from sfumato.runtime.errors import BundleError
from sfumato.runtime.manifest import Manifest

_COMPOSE = "compose", "compose_small"


@dataclass(frozen=True, eq=False)
class Framing:
    """The sides of the square pictures that the graphs take, and where a face lies in them."""

    crop_px: int
    matcher_px: int
    parser_px: int
    patch_px: dict[str, int]
    texture_px: dict[str, int]
    matcher_xy: np.ndarray

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        def side(graph: str, name: str) -> int:
            found = manifest.graphs.get(graph)
            *_, size = (0, *((found.outputs | found.inputs).get(name, ()) if found else ()))
            if not isinstance(size, int) or size < 1:
                raise BundleError(f"the manifest gives no size for the {graph} graph's {name}")
            return size

        alignment = manifest.alignment
        if alignment.crop_rule != "ffhq":
            raise BundleError(f"this version aligns by the ffhq rule, not {alignment.crop_rule!r}")
        if alignment.crop_size != side("disennet", "crop"):
            raise BundleError(
                f"the manifest's crop_size is {alignment.crop_size}, "
                f"but its graphs take {side('disennet', 'crop')} px"
            )
        return cls(
            alignment.crop_size,
            side("encoder", "face"),
            side("parser", "crop"),
            {graph: side(graph, "patch") for graph in (*_COMPOSE, "erase", "erase_small")},
            {graph: side(graph, "texture") for graph in _COMPOSE},
            np.array(alignment.matcher_template_xy),
        )

    @property
    def crop_xy(self) -> np.ndarray:
        """The landmarks of a frontal face in a crop."""
        return geometry.move_points(geometry.FFHQ_XY, geometry.reframe(self.crop_px))

    def to_crop(self, landmarks_xy: np.ndarray) -> np.ndarray:
        return geometry.crop_transform(landmarks_xy, self.crop_px)

    def to_matcher(self, landmarks_xy: np.ndarray) -> np.ndarray:
        return geometry.fit_similarity(landmarks_xy, self.matcher_xy)

    def from_crop(self, side: int, view: float = 1.0) -> np.ndarray:
        """A crop to a square of `side` pixels about the same centre, `view` times as wide."""
        return geometry.reframe(side, view, self.crop_px)
