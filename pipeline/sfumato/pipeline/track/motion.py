"""Where a face will be: a constant-velocity Kalman filter in seconds, for any frame rate."""

import math
from typing import NamedTuple

import numpy as np

# Variances of x and y, in heights of the face, and of the height's logarithm.
_MEASURED = np.array([0.07, 0.07, 0.08]) ** 2
_FIRST_VELOCITY = np.array([3.0, 3.0, 0.4]) ** 2
_ACCELERATION = np.array([3.0, 3.0, 0.4]) ** 2  # What one second adds to the velocity's.


def place_of(box: np.ndarray) -> np.ndarray:
    """The middle of an (x, y, width, height) box, and the logarithm of its height."""
    x, y, width, height = box.tolist()
    return np.array([x + width / 2, y + height / 2, math.log(max(height, 1))])


class Motion(NamedTuple):
    """Each field has one value for each part of a `place_of`. The last three are the covariance."""

    place: np.ndarray
    velocity: np.ndarray = np.zeros(3)
    of_place: np.ndarray = _MEASURED
    of_both: np.ndarray = np.zeros(3)
    of_velocity: np.ndarray = _FIRST_VELOCITY

    @property
    def height(self) -> float:
        return math.exp(self.place[2])

    @property
    def spread(self) -> np.ndarray:
        """The standard deviation of the next measured place."""
        return np.sqrt(self.of_place + _MEASURED)

    def box(self, like: np.ndarray) -> np.ndarray:
        """In the proportions of another box."""
        (x, y, _), height = self.place.tolist(), self.height
        width = height * like[2] / max(like[3], 1)
        return np.array([x - width / 2, y - height / 2, width, height])

    def after(self, seconds: float) -> "Motion":
        noise = _ACCELERATION * seconds
        return Motion(
            self.place + seconds * self.velocity,
            self.velocity,
            self.of_place + seconds * (2 * self.of_both + seconds * (self.of_velocity + noise / 3)),
            self.of_both + seconds * (self.of_velocity + noise / 2),
            self.of_velocity + noise,
        )

    def measured(self, place: np.ndarray, score: float = 1.0) -> "Motion":
        """The box of a face with a low score is often that of a part, and counts for less."""
        noise = _MEASURED / score**4
        total, error = self.of_place + noise, place - self.place
        kept = noise / total
        return Motion(
            place - kept * error,
            self.velocity + self.of_both / total * error,
            kept * self.of_place,
            kept * self.of_both,
            self.of_velocity - self.of_both**2 / total,
        )

    def at_one_size(self) -> "Motion":
        return self._replace(velocity=self.velocity * (1, 1, 0))

    def beside(self, box: np.ndarray, period_px: int) -> "Motion":
        """In a picture that wraps round, on the side of the seam on which a box is."""
        turns = round((box[0] - self.place[0]) / period_px)
        return self._replace(place=self.place + np.array([turns * period_px, 0, 0]))
