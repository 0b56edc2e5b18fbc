"""What the wall may show of a camera. It is only ever in memory."""

from dataclasses import replace

from sfumato.clients.edge.plan import Plan
from sfumato.clients.edge.visit_log import TimedVisit
from sfumato.clients.results import Answer

LATEST_VISITS = 24


class Preview:
    """Keeps no picture of a camera whose results show real faces. Any thread may read it.

    Attributes:
        frame: The number and the JPEG of the latest protected frame.
        visits: The latest, by id.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.frame: tuple[int, bytes] | None = None
        self.visits: dict[str, TimedVisit] = {}

    @property
    def withheld(self) -> str | None:
        """Why it never has a frame."""
        options = self._plan.options
        if not self._plan.hides_faces:
            cause = "A strength below 1" if options.strength < 1 else f"The {options.mode} mode"
            return f"{cause} shows real faces."
        if options.output != "frame":
            return 'It gets crops only. For a picture, set output = "frame".'
        return None

    def see(self, answer: Answer) -> None:
        if answer.result and answer.result.frame and not self.withheld:
            self.frame = answer.frame_id, answer.result.frame.data

    def see_visit(self, timed: TimedVisit) -> None:
        if not self._plan.hides_faces:
            timed = replace(timed, visit=replace(timed.visit, crop=None))
        others = [pair for pair in self.visits.items() if pair[0] != timed.id]
        self.visits = dict([*others, (timed.id, timed)][-LATEST_VISITS:])
