"""How much work fits into a batch, from the engine's measured speed."""

from sfumato.pipeline import Options, Result, Status
from sfumato.pipeline.options import Effort
from sfumato.server.settings import Settings

# The weight of the latest batch in the estimates.
_SMOOTHING = 0.2
# A frame waits for one batch and runs in the next, so these aim at about 8 ms in all.
_GPU_DEFAULTS = {"batch_target_ms": 4.0, "batch_wait_ms": 0.5}
# Most of a GPU's time for one picture is the same for many. Held to a target below that time it
# would never batch, so a batch may always take this many times as long as one picture.
_BATCH_OVER_ALONE = 2.1
_LEAST_PATIENCE_MS = 200.0
_REFINED_FACES = 60  # The work of refining one face, in plain faces.


def cost_of(pixels: int, faces: int = 0, refined: int = 0) -> float:
    """Rough work: a protected face counts about as much as searching a megapixel."""
    return 0.25 + faces + _REFINED_FACES * refined + pixels / 1e6


def cost_of_result(pixels: int, options: Options, result: Result) -> float:
    protected = sum(face.status is Status.PROTECTED for face in result.faces)
    refined = len(result.visits) if options.visits else protected
    return cost_of(pixels, protected, refined if options.effort is Effort.HIGH else 0)


class Pace:
    """
    Attributes:
        wait_s: The longest that a ready picture waits for its batch to fill.
        patience_s: A batch that runs for longer than this must give way to others.
    """

    def __init__(self, settings: Settings, on_gpu: bool) -> None:
        unset = {k: v for k, v in _GPU_DEFAULTS.items() if k not in settings.model_fields_set}
        settings = settings.model_copy(update=unset if on_gpu else {})
        self.wait_s = settings.batch_wait_ms / 1000
        self.patience_s = max(_LEAST_PATIENCE_MS, 4 * settings.batch_target_ms) / 1000
        self._target_ms = settings.batch_target_ms
        self._on_gpu = on_gpu
        self._ms_per_cost = self._alone_ms = 0.0

    def capacity_after(self, pictures: int, cost: float, took_ms: float) -> float:
        """Takes note of a batch, and gives the cost that later ones should stay within."""
        self._ms_per_cost = _smooth(self._ms_per_cost, took_ms / cost)
        if self._on_gpu and pictures == 1 and took_ms < 1000 * self.patience_s:
            self._alone_ms = _smooth(self._alone_ms, took_ms)
        return max(self._target_ms, _BATCH_OVER_ALONE * self._alone_ms) / self._ms_per_cost


def _smooth(estimate: float, latest: float) -> float:
    return estimate + _SMOOTHING * (latest - estimate) if estimate else latest
