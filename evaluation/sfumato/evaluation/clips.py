"""How new heads move in a clip, beside the real ones."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from sfumato.evaluation.expression import following, jaw_gap
from sfumato.evaluation.judges import Judge
from sfumato.evaluation.views import find_subject
from sfumato.kernels.warp import resample
from sfumato.media.video import read_video
from sfumato.pipeline import Engine, Face, Job, Options, Output, Status, Stream
from sfumato.pipeline.geometry import clip_box
from sfumato.pipeline.results import unwrap

_LEAST_HEIGHT_PX = 40
_STILL_LEVELS = 1.0  # A real head is taken to change by at least this, since less cannot be seen.
_HEAD_GROWTH = 1.3
_VIEW_PX, _FACE_PX = 224, 128

_Frames = tuple[np.ndarray, np.ndarray]  # The real one, and the protected one.


def step(before: _Frames, after: _Frames, face: Face) -> float:
    """How many times as much the new head has changed as the real one, in mean grey levels."""
    height, width = before[0].shape[:2]
    x, y, width, height = clip_box(np.array(face.box, float), (width, height), _HEAD_GROWTH)
    head = np.s_[y : y + height, x : x + width]
    real, new = (cv2.absdiff(a[head], b[head]).mean() for a, b in zip(before, after, strict=True))
    return float(new / max(real, _STILL_LEVELS))


def _landmarks(engine: Engine, judge: Judge, frames: _Frames, face: Face) -> list[np.ndarray]:
    x, y, width, height = face.box
    scale = _FACE_PX / max(width, height)
    shift = _VIEW_PX / 2 - scale * np.array([[x + width / 2], [y + height / 2]])
    to_view = np.hstack([scale * np.eye(2), shift])
    views = [find_subject(engine.detect, resample(f, to_view, (_VIEW_PX,) * 2)) for f in frames]
    return [judge.read(view) for view in views if view]


def judge_clip(engine: Engine, clip: Path, options: Options, judge: Judge | None) -> dict[str, Any]:
    """Steps are of every head of 40 px or more. The `judge` of landmarks sees the largest."""
    stream, options = Stream("clip"), replace(options, output=Output.FRAME, all_members=False)
    steps, pairs, last_tracks = list[float](), [], set[int]()
    last: _Frames | None = None
    for frame in read_video(clip):
        job = Job(frame.image, options, stream, timestamp_s=frame.shown.time_s)
        result = unwrap(*engine.process([job]))
        assert result.frame is not None
        frames, large = (frame.image, result.frame), []
        for face in result.faces:
            large += [face] * (face.status is Status.PROTECTED and face.box[3] >= _LEAST_HEIGHT_PX)
        steps += [step(last, frames, f) for f in large if last and f.track in last_tracks]
        last, last_tracks = frames, {face.track for face in large}
        if judge and large:
            pair = _landmarks(engine, judge, frames, max(large, key=lambda face: face.box[3]))
            pairs += [pair] * (len(pair) == 2)
    levels = np.quantile(steps, [0.5, 0.99, 1]).tolist() if steps else [np.nan] * 3
    figures: dict[str, Any] = {
        "step": {"heads": len(steps), **dict(zip(("median", "p99", "most"), levels, strict=True))},
        "expression": None,
        "jaw": None,
    }
    if pairs:
        real, new = np.swapaxes(pairs, 0, 1)
        figures |= {"expression": following(real, new), "jaw": jaw_gap(real, new)}
    return figures
