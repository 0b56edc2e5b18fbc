"""Where a crop lies in its picture."""

from typing import NamedTuple, TypeVar

import numpy as np

Points = TypeVar("Points", complex, np.ndarray)


class Square(NamedTuple):
    """Points are x + iy. `across` runs along its top edge, in the picture's pixels."""

    centre: complex
    across: complex

    @classmethod
    def of(cls, to_pixels: np.ndarray, side: int) -> "Square":
        factor, _, shift = map(complex, *to_pixels.tolist())
        return cls(((side - 1) / 2 * (1 + 1j) - shift) / factor, side / factor)

    def view(self, width: float = 1.0, middle: complex = 0) -> "Square":
        """So many times as wide, about a point that is given in shares of this one's side."""
        return Square(self.centre + middle * self.across, width * self.across)

    def to_pixels(self, side: int) -> np.ndarray:
        factor = side / self.across
        shift = (side - 1) / 2 * (1 + 1j) - factor * self.centre
        values = factor.real, -factor.imag, shift.real, factor.imag, factor.real, shift.imag
        return np.array(values).reshape(2, 3)

    def shares(self, points: Points) -> Points:
        """Points of the picture, as shares of the side from the middle."""
        return (points - self.centre) / self.across

    def points(self, shares: np.ndarray) -> np.ndarray:
        return shares * self.across + self.centre


def as_complex(points_xy: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(points_xy, np.float32).view(np.complex64)[..., 0]


def as_pairs(points: np.ndarray) -> np.ndarray:
    return points.astype(np.complex64).view(np.float32).reshape(-1, 2)
