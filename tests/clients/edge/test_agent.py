import os
import re
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

from sfumato.benchmarks.edge.site import free_port
from sfumato.clients.edge import agent, outlet, session
from sfumato.server import local_server
from tests.cli.command import report_lines, sfumato, visible_files
from tests.cli.toy_files import clip
from tests.clients.edge.sites import MjpegCamera, frame_times, frames_of, running, seconds
from tests.clients.relay import Relay
from tests.server.toys import ToyEngine, eventually

GAP = re.compile(r"lobby: gap from (\S+) to (\S+) \(.*?(?:, (\d+) frames? lost)?\): (.*)")


@pytest.fixture
def link(caplog):
    """A server behind a link that can be cut."""
    caplog.set_level("INFO", "sfumato.edge")
    with local_server(ToyEngine()) as server, Relay(server.address) as relay:
        yield relay


@pytest.fixture
def camera():
    with MjpegCamera(fps=25) as opened:
        yield opened


def site(link, camera, more=""):
    return f"""
        server.address = "{link.address}"
        [[camera]]
        name = "lobby"
        source = "{camera.url}"
        record = "video"
        report = "report.jsonl"
        {more}
    """


def go_on(lobby, frames=20):
    goal = frames_of(lobby) + frames
    eventually(lambda: frames_of(lobby) >= goal)


def interrupt(link, until):
    link.accepting = False
    link.cut()
    eventually(until)
    link.accepting = True


def recorded_frames():
    return sum(len(frame_times(path)) for path in Path("video").iterdir())


def test_a_short_outage_of_the_server_loses_no_frame(link, camera, caplog):
    link.accepting = False
    with running(site(link, camera, "segment_s = 1")) as sessions:
        lobby = sessions["lobby"]
        interrupt(link, lambda: lobby.backlog.span_s > 0.2)
        go_on(lobby)
        interrupt(link, lambda: lobby.backlog.span_s > 0.5)
        go_on(lobby)
    lines = report_lines()
    assert [(line["frame"], line["error"]) for line in lines] == [
        (number, None) for number in range(len(lines))
    ]
    assert recorded_frames() == len(lines)
    assert len({line["file"] for line in lines}) == len(
        {int(seconds(x["time"]) - 5e-4) for x in lines}
    )
    assert seconds(lines[-1]["time"]) == pytest.approx(time.time(), abs=10)
    assert caplog.text.count("the server is away") == caplog.text.count("the server is back") == 2
    assert "lost)" not in caplog.text
    assert {Path(name).suffix for name in visible_files(".")} == {".toml", ".jsonl", ".mkv"}


@pytest.mark.parametrize("limit", ["buffer_s = 0.3", "buffer_mb = 0.005"])
def test_past_the_buffer_the_gap_is_logged_with_its_times(link, camera, caplog, limit):
    with running(site(link, camera, limit)) as sessions:
        lobby = sessions["lobby"]
        go_on(lobby)
        interrupt(link, lambda: lobby.backlog.overflowed > 5)
        assert lobby.backlog.span_s < 0.5
        go_on(lobby)
    lines = report_lines()
    numbers = {line["time"]: line["frame"] for line in lines}
    gaps = [gap for gap in GAP.findall(caplog.text) if gap[3] == "the buffer was full"]
    assert sum(int(lost) for _, _, lost, _ in gaps) == lines[-1]["frame"] + 1 - len(lines) > 5
    assert all(numbers[end] - numbers[start] > int(lost) for start, end, lost, _ in gaps)


def test_a_camera_that_is_down_is_awaited_and_disturbs_no_other(link, camera, caplog):
    port, camera.on = free_port(), False
    with MjpegCamera(fps=25) as other:
        more = f"""
            [[camera]]
            name = "yard"
            source = "{other.url}"
            [agent]
            metrics = "127.0.0.1:{port}"
            status_every_s = 0.2
        """
        with running(site(link, camera, more)) as sessions:
            go_on(sessions["yard"])
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page:
                metrics = page.read().decode()
            camera.on = True
            go_on(sessions["lobby"])
            camera.on = False
            go_on(sessions["yard"], 30)
            camera.on = True
            go_on(sessions["lobby"], 5)
    assert 'sfumato_edge_camera_up{camera="lobby"} 0.0' in metrics
    assert 'sfumato_edge_camera_up{camera="yard"} 1.0' in metrics
    assert re.search(r'sfumato_edge_frames_total\{camera="yard",status="ok"\} [1-9]', metrics)
    assert "lobby: camera down;" in caplog.text and "yard: ok;" in caplog.text
    ((start, end, _, cause),) = GAP.findall(caplog.text)
    times = [line["time"] for line in report_lines()]
    assert (times.index(end) - times.index(start), cause) == (1, "the camera sent nothing")


def test_an_output_that_fails_is_tried_again_and_holds_up_no_other(
    link, camera, caplog, monkeypatch
):
    monkeypatch.setattr(outlet, "_RETRY_S", 0.1)
    Path("video").touch()
    with running(site(link, camera)) as sessions:
        go_on(sessions["lobby"])
        Path("video").unlink()
        go_on(sessions["lobby"])
    lines = report_lines()
    first = next(line for line in lines if line["file"])
    assert caplog.text.count("cannot write video: File exists; retrying") == 1
    assert f"gap in video from {lines[0]['time']} to {first['time']}" in caplog.text
    assert recorded_frames() == len(lines) - first["frame"]


def test_it_stops_while_the_server_refuses_it_and_logs_what_is_lost(camera, caplog, monkeypatch):
    caplog.set_level("INFO", "sfumato.edge")
    monkeypatch.setattr(session, "_REFUSED_RETRY_S", 0.1)
    with (
        local_server(ToyEngine(), tokens=["a-long-enough-token-for-tests"]) as server,
        running(site(server, camera)) as sessions,
    ):
        eventually(lambda: sessions["lobby"].backlog.span_s > 0.3)
    assert caplog.text.count("refuses the stream (unauthenticated)") == 1
    assert int(GAP.findall(caplog.text)[0][2]) > 5


def test_it_stops_while_the_server_is_away_and_logs_what_is_lost(link, camera, caplog, monkeypatch):
    monkeypatch.setattr(agent, "_DRAIN_S", 0.1)
    with running(site(link, camera)) as sessions:
        go_on(sessions["lobby"])
        link.accepting = False
        link.cut()
        eventually(lambda: sessions["lobby"].backlog.span_s > 0.2)
    assert GAP.findall(caplog.text)[-1][3] == "stopped before the server took them"
    assert recorded_frames() == len(report_lines())


def test_logs_and_reports_are_appended_after_a_torn_line(link):
    Path("site.toml").write_text(f"""
        server.address = "{link.address}"
        agent.log = "logs/edge.log"
        defaults.report = "report.jsonl"
        camera = [{{name = "a", source = "{clip("a.mkv")}"}}, {{name = "b", source = "a.mkv"}}]
    """)
    assert sfumato("edge", "site.toml").code == 0
    with open("report.jsonl", "a") as report:
        report.write("{}")
    assert sfumato("edge", "site.toml").code == 0
    assert sorted(line.get("camera", "") for line in report_lines()) == ["", *"a" * 6, *"b" * 6]
    assert Path("logs/edge.log").read_text().count("b: stopped;") == 2


@pytest.mark.slow
def test_a_segment_plays_after_the_process_is_killed(link, camera):
    Path("site.toml").write_text(site(link, camera))
    command = [sys.executable, "-c", "from sfumato.clients.edge.command import main; main()"]
    with subprocess.Popen([*command, "site.toml"], env=os.environ) as process:
        try:
            eventually(lambda: Path("report.jsonl").exists() and len(report_lines()) > 50)
        finally:
            process.kill()
    assert recorded_frames() >= len(report_lines()) - 25
