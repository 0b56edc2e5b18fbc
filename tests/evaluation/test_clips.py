from types import SimpleNamespace

import av
import numpy as np
import pytest

from sfumato.evaluation.clips import judge_clip, step
from sfumato.evaluation.tables import clip_table
from sfumato.pipeline import Options
from tests.pipeline.scenes import scene


@pytest.mark.parametrize(("real", "new", "ratio"), [(4, 14, 3.5), (8, 4, 0.5), (0, 2, 2)])
def test_a_step_is_the_new_heads_change_over_the_real_ones(real, new, ratio):
    before = np.full((2, 100, 100, 3), 50, np.uint8)
    after = before + np.uint8([real, new])[:, None, None, None]
    after[1, :10] = 255  # Far from the head.
    assert step(tuple(before), tuple(after), SimpleNamespace(box=(30, 30, 40, 40))) == ratio


def test_every_pair_of_frames_of_a_walker_gives_a_step(engine, portraits, tmp_path):
    with av.open(clip := tmp_path / "walk.mp4", "w") as file:
        video = file.add_stream("libx264", rate=30, width=480, height=320)
        for x in range(100, 112, 3):
            file.mux(video.encode(av.VideoFrame.from_ndarray(scene((portraits[0], x, 40, 140)))))
        file.mux(video.encode())
    figures = judge_clip(engine, clip, Options(), None)
    assert figures["step"]["heads"] == 3 and 0.3 < figures["step"]["most"] < 1.8
    table = clip_table({"walk": figures})
    assert table.rows[0][:2] == ["walk", "3"] and len(table.rows[0]) == len(table.header)
