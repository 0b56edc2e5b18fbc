import signal
from pathlib import Path

import pytest

from sfumato.runtime.errors import ModelError
from tests.cli.command import report_lines, sfumato, visible_files
from tests.cli.toy_files import clip, photo, tag_in
from tests.clients.toy_camera import network_camera
from tests.media.clips import timeline


def test_a_file_streams_whole_into_a_video(served):
    source = clip("in.mkv", times_ms=[0, 50, 700])
    ended = sfumato("stream", source, served, "--output=frame", "--out=out.mkv")
    assert ended.code == 0
    assert "3 frames, 0 dropped" in ended.text
    assert timeline("out.mkv") == timeline(source)


def test_only_what_the_server_returned_is_stored(served, toy):
    toy.faults = dict.fromkeys(range(75, 85), ModelError("the detector failed"))
    source = clip("in.mkv", [80, 20, 20])
    ended = sfumato("stream", source, served, "--out=out", "--report=report.jsonl", "--live")
    assert ended.code == 1
    failed, *others = report_lines()
    assert (failed["faces"], failed["error"][:6]) == ([], "failed")
    crops = [face["file"] for line in others for face in line["faces"]]
    assert crops
    assert [tag_in(crop) for crop in crops] == pytest.approx([20] * len(crops), abs=4)
    assert visible_files(".") == sorted(["in.mkv", "report.jsonl", *crops])


def test_a_live_file_drops_frames_when_the_server_is_slow(served, toy):
    toy.delay_s = 0.3
    source = clip("in.mkv", [50] * 30, range(0, 60, 2))
    assert sfumato("stream", source, served, "--live", "--report=report.jsonl").code == 0
    lines = report_lines()
    assert [line["frame"] for line in lines] == list(range(30))
    assert any((line["error"] or "").startswith("dropped") for line in lines)


def test_a_camera_is_recorded_without_its_password(served, monkeypatch):
    with network_camera(clip("camera.ts", [60] * 5).read_bytes()) as url:
        flags = ["--output=frame", "--out=out.mp4", "--report=report.jsonl", "--lossless"]
        monkeypatch.setenv("CAMERA", url)
        ended = sfumato("stream", "${CAMERA}", served, "--duration=0.7", *flags)
    assert ended.code == 0
    assert len(timeline("out.mp4")[0]) == len(report_lines()) > 1
    assert "hunter2" not in ended.text + Path("report.jsonl").read_text()


def test_a_signal_ends_the_stream_with_a_playable_recording(served, toy, monkeypatch):
    process = toy.process

    def signal_once(jobs, pause=None):
        if not toy.batches:
            signal.raise_signal(signal.SIGTERM)
        return process(jobs, pause)

    monkeypatch.setattr(toy, "process", signal_once)
    with network_camera(clip("camera.ts", [60] * 5).read_bytes()) as url:
        flags = ["--output=frame", "--out=out.mp4", "--duration=30"]
        assert sfumato("stream", url, served, *flags).code == 0
    assert timeline("out.mp4")[0][-1] < 25


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.mkv"], "No such file"),
        (["a.png"], "sfumato protect"),
        (["in.mkv", "--out=new.mkv"], "--output frame"),
        (["in.mkv", "--out=in.mkv", "--output=frame"], "already exists"),
        (["in.mkv", "--report=in.mkv"], "--report"),
    ],
)
def test_mistakes_are_named_and_harm_nothing(served, arguments, cause):
    photo("a.png", 1)
    before = clip("in.mkv").read_bytes()
    ended = sfumato("stream", *arguments, served)
    assert ended.code == 1
    assert cause in ended.text
    assert Path("in.mkv").read_bytes() == before
