"""The real server around an engine that costs nothing. It protects nobody.

Even with free networks, the pipeline's own work on 40 frames of 720p a second takes more than a
core. This engine only blanks a square, and reports a visit every few seconds.
"""

import runpy
from collections.abc import Sequence

from sfumato.benchmarks import child
from sfumato.pipeline import Face, InputError, Job, Mode, Result, Status, Stream, Visit
from sfumato.pipeline.engine import Engine, EngineInfo

_VISIT_S, _FPS, _SIDE = 10, 5, 256


class StandInServer(child.ChildServer):
    def __init__(self) -> None:
        super().__init__()
        self._command[self._command.index(child.__name__)] = __name__


class _Engine(Engine):
    """A subclass, so that the type checker holds it to the real one's signatures."""

    info = EngineInfo("stand-in", "0", "compact", "cpu", (Mode.IDENTITY,), 0, 1)

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def warm_up(self) -> None:
        pass

    def close(self) -> None:
        pass

    def check(self, options: object) -> None:
        pass

    def gallery_id(self, options: object) -> str:
        return "identity"

    def finish(self, stream: Stream, *_: object) -> tuple[Visit, ...]:
        return ()

    def process(self, jobs: Sequence[Job], pause: object = None) -> list[Result | InputError]:
        return [_answer(job) for job in jobs]


def _answer(job: Job) -> Result:
    frame, time_s = job.image.copy(), job.timestamp_s or 0.0
    frame[:_SIDE, :_SIDE] = 128
    earlier, count = divmod(round(time_s * _FPS), _VISIT_S * _FPS)
    face = Face(box=(0, 0, _SIDE, _SIDE), status=Status.PROTECTED, track=earlier + 1)
    visit = Visit(
        track=face.track,
        first_seen_s=earlier * _VISIT_S,
        last_seen_s=time_s,
        frames=count + 1,
        quality=1.0,
        final=True,
        crop=frame[:_SIDE, :_SIDE],
    )
    ends = count + 1 == _VISIT_S * _FPS
    return Result(faces=(face,), frame=frame, visits=(visit,) if ends else ())


if __name__ == "__main__":
    from sfumato.server.scheduling import runner

    runner.Engine = _Engine  # type: ignore[misc]
    runpy.run_path(child.__file__, run_name="__main__")
