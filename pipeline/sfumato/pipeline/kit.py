"""What every stage of one batch works with: the back end, the engine's setup and a stopwatch."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from sfumato.pipeline.framing import Framing
from sfumato.runtime.backend import Backend, Buffer
from sfumato.runtime.errors import ModelError

T = TypeVar("T")
U = TypeVar("U")
_STAGES = ("detect", "embed", "track", "virtual", "hide", "compose")
_log = logging.getLogger(__name__)


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


@dataclass(frozen=True)
class Setup:
    """What an engine was opened with.

    `members` counts the bundle's SANs, and `turn_shape` is that of a pseudonym's rotation.
    `second_size` is that of the second embedding if DisenNet takes one, and otherwise 0.
    `takes_force` says whether its fields can be weakened.
    `looks` counts those that a face can choose from, and is 0 if the bundle draws them blind.
    `uniform_faces` keeps the virtual faces of the pseudonym keys that were last used, by seed.
    """

    framing: Framing
    graphs: frozenset[str]
    members: int
    secret: bytes = field(repr=False)
    max_faces: int
    smallest_face_px: int | None
    turn_shape: tuple[int, ...]
    second_size: int
    pseudonym_space: str
    allow_weak_key: bool
    looks: int
    style_count: int
    takes_force: bool
    uniform_faces: dict[bytes, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def refines(self) -> bool:
        return "refine" in self.graphs

    @property
    def scene_parser(self) -> str:
        """The graph that parses faces for composing. Most bundles have one parser for all."""
        return "scene_parser" if "scene_parser" in self.graphs else "parser"


class Kit:
    """`pause` is called before each run of a network, and between other pieces of long work."""

    def __init__(
        self, backend: Backend, setup: Setup, pause: Callable[[], None] | None = None
    ) -> None:
        self.backend, self.setup, self.framing = backend, setup, setup.framing
        self.timings_ms = dict.fromkeys(_STAGES, 0.0)
        self._pause = pause
        self._lap_s = time.perf_counter()

    def lap(self, stage: str) -> None:
        """Charge the time since the last lap to `stage`."""
        now_s = time.perf_counter()
        self.timings_ms[stage] += 1000 * (now_s - self._lap_s)
        self._lap_s = now_s

    def restart(self) -> None:
        """The time since the last lap was spent waiting, and is no stage's."""
        self._lap_s = time.perf_counter()

    def pause(self) -> None:
        """Lets other work in. Long work that runs no network must call this."""
        if self._pause:
            start_s = time.perf_counter()
            self._pause()
            self._lap_s += time.perf_counter() - start_s

    def run(self, graph: str, **inputs: Buffer) -> dict[str, Buffer]:
        self.pause()
        return self.backend.run(graph, inputs)

    def each(
        self,
        step: "Callable[[Kit, Sequence[T]], Sequence[U]]",
        items: Sequence[T],
        size: int | None = None,
    ) -> list[U | None]:
        """One answer for each item, from running `step` on as many as the back end takes at once.

        A part that fails is run again one by one, so that one face's fault stays its own. An item
        that fails alone gets `None`.
        """
        answers: list[U | None] = []
        for part in chunks(items, size or self.backend.max_batch):
            try:
                answers += step(self, part)
            except ModelError as error:
                if len(part) > 1:
                    answers += self.each(step, part, 1)
                else:
                    _log.warning("a face is masked because %s", error)
                    answers.append(None)
        return answers

    def aside(self, work: "Callable[[Kit], Sequence[T]]", count: int) -> list[Callable[[], T]]:
        """Starts `work` off the frame's path, and gives a call for each of its `count` answers.

        `work` must read no frame and no track. It gets a kit that never pauses this thread.
        """
        answers = self.backend.later(partial(work, Kit(self.backend, self.setup)))

        def answer(row: int) -> T:
            return answers()[row]

        return [partial(answer, row) for row in range(count)]

    def cut(self, frames: Sequence[Buffer], transforms: Sequence[np.ndarray], side: int) -> Buffer:
        return self.backend.warp(frames, transforms, (side, side))

    def column(self, values: Sequence[np.ndarray]) -> Buffer:
        """A batch on the back end, from one array for each row."""
        return self.backend.upload(np.array(values, np.float32))

    def rows(self, batch: Mapping[str, Buffer]) -> list[dict[str, Buffer]]:
        columns = [self.backend.split(buffer) for buffer in batch.values()]
        return [dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True)]
