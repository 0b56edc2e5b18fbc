from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from sfumato.clients import Image, Visit
from sfumato.clients.edge.visit_log import VisitLog
from sfumato.media.codec import decode_image
from sfumato.server import local_server
from tests.cli.command import report_lines, sfumato
from tests.media.clips import write_clip

ORIGIN = 1_767_605_400.0  # 2026-01-05T09:30:00Z
VISIT = Visit(track=3, connection=1, first_seen_s=1.2, last_seen_s=6.9, frames=171, quality=0.83)


def test_lines_have_the_fixed_form_and_a_track_keeps_one_crop():
    for _ in ("a run", "a restart"):
        with closing(VisitLog(Path("visits.jsonl"), "lobby")) as log:
            log.write(replace(VISIT, crop=Image(data=b"fair")), ORIGIN)
            log.write(replace(VISIT, crop=Image(data=b"best"), final=True), ORIGIN)
            log.write(replace(VISIT, track=4, final=True), ORIGIN)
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
    }
    assert interim == final | {"final": False}
    assert (masked["file"], again["file"]) == (None, "visits/lobby-20260105T093001-3_2.jpg")
    assert [path.read_bytes() for path in Path("visits").iterdir()] == [b"best"] * 2


def test_a_real_face_gives_one_visit_with_the_reports_times(engine, portraits):
    source = write_clip(Path("in.mkv"), [np.pad(portraits[0], [(32,) * 2] * 2 + [(0, 0)])] * 6)
    flags = ["--output=frame", "--visits=visits.jsonl", "--report=report.jsonl"]
    with local_server(engine) as server:
        ended = sfumato("stream", source, f"--server={server.address}", "--stream-id=a/b", *flags)
    assert ended.code == 0, ended.text
    (visit,), (first, *_, last) = report_lines("visits.jsonl"), report_lines()
    assert (visit["camera"], visit["frames"], visit["final"]) == ("a/b", 6, True)
    assert (visit["first_seen"], visit["last_seen"]) == (first["time"], last["time"])
    assert visit["file"].startswith("visits/a_b-")
    assert decode_image(Path(visit["file"]).read_bytes()).shape == (256, 256, 3)
