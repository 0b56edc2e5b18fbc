"""Two servers that take short turns under one load, so that the machine's moods fall on both."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sfumato.benchmarks.speed.load import Link, Load, Sample, drive
from sfumato.benchmarks.speed.summary import Figures

TURN_S = 1.5
_RESAMPLES = 2000

Turns = list[list[Sample]]


async def take_turns(
    ours: Link, theirs: Link, frames: Sequence[bytes], load: Load
) -> tuple[Turns, Turns]:
    """Each is offered `load` for its duration in all, and takes up the clip where it left off."""
    turns: dict[Link, Turns] = {ours: [], theirs: []}
    for number in range(max(2, round(load.duration_s / TURN_S))):
        turn = replace(load, duration_s=TURN_S, warm_up=0 if number else load.warm_up, seed=number)
        for link in (theirs, ours) if number % 2 else (ours, theirs):
            played = load.warm_up + sum(map(len, turns[link])) if number else 0
            turns[link].append(await drive([link], frames, turn, first=played))
    return turns[ours], turns[theirs]


def compare_turns(ours: Turns, theirs: Turns) -> Figures:
    """The figures of each, and our `lead` in p99.

    Intervals are 95% ones, from resampling whole pairs of turns: slow frames come in runs.
    """
    sides = [
        [[s.latency_ms for s in turn if s.answer.outcome == "ok"] for turn in turns]
        for turns in (ours, theirs)
    ]

    def percentiles(chosen: Sequence[int], mark: int) -> list[float]:
        pooled = (np.concatenate([side[number] for number in chosen]) for side in sides)
        own, other = (float(np.percentile(ms, mark, method="inverted_cdf")) for ms in pooled)
        return [own, other, other - own]

    every = range(len(ours))
    picks = np.random.default_rng(0).choice(every, (_RESAMPLES, len(every)))
    bounds = np.percentile([percentiles(pick, 99) for pick in picks], [2.5, 97.5], axis=0).T
    columns = zip(percentiles(every, 50), percentiles(every, 99), bounds.tolist(), strict=True)
    own, other, lead = ({"p50": a, "p99": b, "p99_interval": c} for a, b, c in columns)
    return {"ours": own | _rate(ours), "theirs": other | _rate(theirs), "lead": lead}


def _rate(turns: Turns) -> Figures:
    """`work_ms` is a frame's median time in the pipeline and its codecs, without any serving."""
    counted = sum(sample.answer.protected > 0 for turn in turns for sample in turn)
    elapsed_s = sum(max(TURN_S, *(sample.answered_s for sample in turn)) for turn in turns)
    stages = (sample.answer.stages_ms for turn in turns for sample in turn)
    work_ms = [sum(ms.values()) - ms.get("queue", 0) for ms in stages if ms]
    return {
        "frames": counted,
        "frames_per_s": counted / elapsed_s,
        "work_ms": float(np.median(work_ms or [0])),
    }
