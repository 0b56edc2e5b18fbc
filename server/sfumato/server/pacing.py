"""How much work fits into a batch, from the engine's measured speed."""

# The weight of the latest batch in the estimate.
_SMOOTHING = 0.2


def cost_of(pixels: int, faces: int = 0) -> float:
    """Rough work: a protected face counts about as much as searching a megapixel."""
    return 0.25 + faces + pixels / 1e6


class Pace:
    def __init__(self, target_ms: float) -> None:
        self._target_ms = target_ms
        self._ms_per_cost = 0.0

    def capacity_after(self, cost: float, took_ms: float) -> float:
        """Takes note of a batch, and gives the cost that later ones should stay within."""
        weight = _SMOOTHING if self._ms_per_cost else 1
        self._ms_per_cost += weight * (took_ms / cost - self._ms_per_cost)
        return self._target_ms / self._ms_per_cost
