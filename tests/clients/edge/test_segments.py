import os
import time
from pathlib import Path

import pytest

from sfumato.clients.edge.plan import Recording
from sfumato.clients.edge.segments import remove_old
from sfumato.clients.edge.source import WallClock

OURS = [f"lobby-20260105T0{hour}0000Z.mkv" for hour in range(4)]
OTHERS = ["lobby-2-20260105T000000Z.mkv", "lobby-saved.mkv", "yard-20260105T000000Z.mkv"]


@pytest.mark.parametrize(
    ("limits", "kept"),
    [
        ({}, 4),
        ({"keep_s": 9000}, 2),
        ({"keep_s": 1}, 0),
        ({"keep_bytes": 350}, 3),
        ({"keep_bytes": 1}, 1),
    ],
)
def test_only_this_cameras_oldest_segments_are_removed(limits, kept):
    for hours_old, name in enumerate([*reversed(OURS), *OTHERS], 1):
        Path(name).write_bytes(bytes(100))
        os.utime(name, (0, time.time() - 3600 * hours_old))
    remove_old("lobby", Recording(folder=Path(), segment_s=60, **limits))
    assert sorted(os.listdir()) == sorted(OURS[4 - kept :] + OTHERS)


def test_capture_times_ignore_a_stall_and_follow_a_clock_that_is_set(monkeypatch):
    clock, captured = WallClock(), []
    for second in range(200):
        stall_s, set_s = 5 * (25 <= second < 35), 3600 * (second >= 100)
        monkeypatch.setattr(time, "time", lambda now=1000 + second + stall_s + set_s: now)
        captured.append(clock.at(second, recorded=False) - second)
    assert set(captured[:100]) == {1000}
    assert set(captured[160:]) == {4600}
