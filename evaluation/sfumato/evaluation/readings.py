"""The one pass over the photos. It keeps numbers and a few pictures, so memory stays small."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from sfumato.evaluation.judges import Judge
from sfumato.evaluation.protection import Specimen


class Readings:
    """What each judge read from each variant of each photo."""

    def __init__(self, judges: Sequence[Judge]) -> None:
        self.outcomes: list[str] = []
        self.variants: dict[str, None] = dict.fromkeys(["unprotected", "protected"])
        self.not_found_again = 0
        self._vectors: dict[Judge, dict[str, dict[int, np.ndarray]]] = {
            judge: defaultdict(dict) for judge in judges
        }

    def add(self, specimen: Specimen) -> None:
        self.variants |= dict.fromkeys(specimen.views)
        self.not_found_again += specimen.outcome == "protected" and not specimen.views["protected"]
        for judge, vectors in self._vectors.items():
            shown = {
                variant: view
                for variant, view in specimen.views.items()
                if view and (judge.variants is None or variant in judge.variants)
            }
            read = {view: judge.read(view) for view in set(shown.values())}
            for variant, view in shown.items():
                if np.isfinite(read[view]).all():
                    vectors[variant][len(self.outcomes)] = read[view]
        self.outcomes.append(specimen.outcome)

    def of(self, judge: Judge, variant: str) -> np.ndarray:
        """One row for each photo; NaN where there was no face to read."""
        vectors = self._vectors[judge]
        like = next((vector for rows in vectors.values() for vector in rows.values()), np.zeros(1))
        matrix = np.full((len(self.outcomes), len(like)), np.nan, like.dtype)
        for index, vector in vectors[variant].items():
            matrix[index] = vector
        return matrix

    @property
    def members(self) -> list[str]:
        return [variant for variant in self.variants if variant.startswith("member ")]
