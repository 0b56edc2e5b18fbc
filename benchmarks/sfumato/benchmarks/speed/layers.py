"""Which graphs a clip runs, how often, and which of their layers take the time."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from sfumato.benchmarks.speed import scene
from sfumato.pipeline import Engine, Job, Options, Stream
from sfumato.runtime.backend import Buffer
from sfumato.runtime.layers import Layer

_FRAMES = 60


class GraphProfile(NamedTuple):
    """One graph at one shape of its first input."""

    graph: str
    shape: tuple[int, ...]
    runs_per_frame: float
    layers: list[Layer]

    @property
    def title(self) -> str:
        return f"{self.graph} {'x'.join(map(str, self.shape))}"


def profile_layers(
    clip: Path, options: Options, bundle: str | None, backend: str
) -> list[GraphProfile]:
    """Runs the clip's first frames in this process, and then each graph under its profiler."""
    counts: Counter[tuple[str, tuple[int, ...]]] = Counter()
    examples = {}
    with Engine(bundle, backend, secret=b"bench") as engine:
        run, stream = engine.backend.run, Stream("bench-0")

        def noted(graph: str, inputs: Mapping[str, Buffer]) -> dict[str, Buffer]:
            key = graph, tuple(next(iter(inputs.values())).shape)
            counts[key] += 1
            examples[key] = inputs
            return run(graph, inputs)

        pictures = list(islice(scene.pictures(clip), _FRAMES))
        with patch.object(engine.backend, "run", noted):
            for picture in pictures:
                engine.process([Job(np.asarray(picture), options, stream)])
        return [
            GraphProfile(*key, count / len(pictures), engine.backend.profile(key[0], examples[key]))
            for key, count in counts.items()
        ]


def costliest(profiles: Sequence[GraphProfile]) -> Iterator[tuple[GraphProfile, Layer]]:
    """By their time in a mean frame."""
    pairs = ((profile, layer) for profile in profiles for layer in profile.layers)
    return iter(sorted(pairs, key=lambda pair: -pair[0].runs_per_frame * pair[1].ms))
