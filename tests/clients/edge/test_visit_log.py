from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sfumato.clients import Image, Visit
from sfumato.clients.edge.source import WallClock
from sfumato.clients.edge.visit_log import TimedVisit, VisitLog
from sfumato.media.codec import decode_image
from sfumato.pipeline.results import Visit as EngineVisit
from sfumato.server import local_server
from tests.cli.command import report_lines, sfumato
from tests.cli.toy_files import clip
from tests.clients.edge.sites import frames_of, running
from tests.clients.relay import Relay
from tests.media.clips import write_clip
from tests.server import toys
from tests.server.toys import eventually

ORIGIN = 1_767_605_400.0  # 2026-01-05T09:30:00Z
VISIT = Visit(
    track=3,
    connection=1,
    first_seen_s=1.2,
    last_seen_s=6.9,
    frames=171,
    quality=0.83,
    gallery_id="g1",
)
OPEN = EngineVisit(
    track=1, first_seen_s=0, last_seen_s=1, frames=1, quality=0.5, final=False, crop=None
)


def timed(**changes):
    visit = replace(VISIT, **changes)
    return TimedVisit(visit, f"visit_{visit.track}", "lobby", ORIGIN + 1.2, ORIGIN + 6.9)


def test_lines_have_the_fixed_form_and_a_track_keeps_one_crop():
    for _ in ("a run", "a restart"):
        with closing(VisitLog(Path("visits.jsonl"))) as log:
            log.write(timed(crop=Image(data=b"fair")))
            log.write(timed(crop=Image(data=b"best"), final=True))
            log.write(timed(track=4, final=True))
    interim, final, masked, _, again, _ = report_lines("visits.jsonl")
    assert final == {
        "camera": "lobby",
        "track": 3,
        "first_seen": "2026-01-05T09:30:01.200Z",
        "last_seen": "2026-01-05T09:30:06.900Z",
        "frames": 171,
        "quality": 0.83,
        "final": True,
        "file": "visits/lobby-20260105T093001-3.jpg",
        "gallery_id": "g1",
    }
    assert interim == final | {"final": False}
    assert (masked["file"], again["file"]) == (None, "visits/lobby-20260105T093001-3_2.jpg")
    assert [path.read_bytes() for path in Path("visits").iterdir()] == [b"best"] * 2


def test_a_real_face_gives_one_visit_with_the_reports_times(engine, portraits):
    source = write_clip(Path("in.mkv"), [np.pad(portraits[0], [(32,) * 2] * 2 + [(0, 0)])] * 3)
    flags = ["--output=frame", "--visits=visits.jsonl", "--report=report.jsonl"]
    with local_server(engine) as server:
        ended = sfumato("stream", source, f"--server={server.address}", "--stream-id=a/b", *flags)
    assert ended.code == 0, ended.text
    (visit,), (first, *_, last) = report_lines("visits.jsonl"), report_lines()
    assert (visit["camera"], visit["frames"], visit["final"]) == ("a/b", 3, True)
    assert (visit["first_seen"], visit["last_seen"]) == (first["time"], last["time"])
    assert visit["gallery_id"] == first["gallery_id"] is not None
    assert visit["file"].startswith("visits/a_b-")
    assert decode_image(Path(visit["file"]).read_bytes()).shape == (256, 256, 3)


@pytest.mark.slow
def test_a_short_visit_keeps_its_crop_when_the_link_breaks(engine, portraits, monkeypatch):
    monkeypatch.setattr("sfumato.clients.edge.agent._DRAIN_S", 0.1)
    source = write_clip(Path("in.mkv"), [np.pad(portraits[0], [(32,) * 2] * 2 + [(0, 0)])] * 200)
    with (
        local_server(engine) as server,
        Relay(server.address) as link,
        running(f"""
            server.address = "{link.address}"
            camera = [{{name = "a", source = "{source}", record = "video", visits = "v.jsonl"}}]
        """) as sessions,
    ):
        eventually(lambda: frames_of(sessions["a"]) >= 4)
        link.accepting = False
        link.cut()
        (visit,) = eventually(lambda: report_lines("v.jsonl"))
    assert visit["final"] and visit["gallery_id"] and visit["frames"] < 200
    assert decode_image(Path(visit["file"]).read_bytes()).shape == (256, 256, 3)


def test_first_seen_stays_while_the_clock_is_corrected(server, monkeypatch):
    class Drifting(WallClock):
        def at(self, time_s, recorded):
            self.origin = ORIGIN + time_s / 10
            return self.origin + time_s

    monkeypatch.setattr("sfumato.clients.edge.source.WallClock", Drifting)
    monkeypatch.setattr(toys, "visit", lambda track, crop: replace(OPEN, track=track))
    monkeypatch.setattr("sfumato.clients.visits._INTERIM_AFTER_S", 0)
    source = clip("in.mkv", [9] * 30, range(0, 3000, 100))
    assert sfumato("stream", source, f"--server={server}", "--visits=visits.jsonl").code == 0
    lines = [line for line in report_lines("visits.jsonl") if line["track"] == 1]
    assert len({line["last_seen"] for line in lines}) > 1
    assert len({line["first_seen"] for line in lines}) == 1
