import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from fractions import Fraction
from itertools import count, islice
from pathlib import Path
from urllib.parse import quote

import av
import numpy as np
import pytest

from sfumato.benchmarks.edge.site import Camera, free_port
from sfumato.clients.edge import outlet
from sfumato.media import srt
from sfumato.media.frames import Presentation
from sfumato.media.live import LiveWriter
from sfumato.media.publisher import TIMEOUT_S
from tests.cli.command import report_lines, sfumato, visible_files
from tests.cli.toy_files import clip
from tests.clients.edge.sites import MjpegCamera, frame_times, frames_of, running
from tests.media.clips import encode
from tests.server.toys import PATIENCE_S, eventually, picture

TIMES_MS = [0, 50, 700, 2100, 2200, 4300]
VIEWER = "viewer:hunter2%40%23"


@pytest.fixture
def libsrt():
    try:
        srt.check_url("srt://127.0.0.1:1")
    except OSError as error:
        pytest.skip(error.strerror)


def stream(source, server, *flags):
    return sfumato("stream", source, f"--server={server}", "--output=frame", *flags)


def watch(url, wanted):
    """The times and grey levels that a player gets."""
    with (
        suppress(av.FFmpegError),
        av.open(url, options={"rtsp_transport": "tcp"}, timeout=20) as source,
    ):
        frames = (frame for frame in source.decode(video=0) if frame.pts is not None)
        return [(f.time, f.to_ndarray(format="rgb24").mean()) for f in islice(frames, wanted)]


def test_a_playlist_has_every_frame_at_its_time(server):
    assert stream(clip("in.mkv", [40] * 6, TIMES_MS), server, "--out=100% hls/a.m3u8").code == 0
    assert visible_files("100% hls") == ["a-0.ts", "a-1.ts", "a-2.ts", "a.m3u8"]
    times = np.array(frame_times("100% hls/a.m3u8"))
    assert 1000 * (times - times[0]) == pytest.approx(TIMES_MS)
    assert "already exists" in stream("in.mkv", server, "--out=100% hls/a.m3u8").text


def test_a_cameras_playlist_goes_on_after_a_restart(server):
    with MjpegCamera(fps=20) as camera:
        for _ in range(2):
            assert stream(camera.url, server, "--out=a.m3u8", "--duration=0.3").code == 0
    assert Path("a.m3u8").read_text().count(".ts") == 2


def test_standard_output_carries_only_video(server):
    command = [sys.executable, "-m", "sfumato.cli", "stream", clip("in.mkv", [40] * 6, TIMES_MS)]
    flags = [f"--server={server}", "--output=frame", "--out=-"]
    run = subprocess.run([*command, *flags], capture_output=True, check=True)
    assert set(run.stdout[::188]) == {0x47} and len(run.stdout) % 188 == 0
    assert b"6 frames" in run.stderr
    Path("out.ts").write_bytes(run.stdout)
    times = np.array(frame_times("out.ts"))
    assert 1000 * (times - times[0]) == pytest.approx(TIMES_MS)


def test_an_mjpeg_camera_is_recorded_at_its_own_rate(server):
    with MjpegCamera(fps=5) as camera:
        assert stream(camera.url, server, "--out=out.mkv", "--duration=1.5").code == 0
    assert np.median(np.diff(frame_times("out.mkv"))) == pytest.approx(0.2, abs=0.06)
    with av.open("out.mkv") as container:
        assert container.streams.video[0].average_rate == pytest.approx(5, abs=2)


@pytest.mark.parametrize(
    "scheme", ["rtsp", "rtmp", "ftp", pytest.param("srt", marks=pytest.mark.slow)]
)
def test_a_url_that_cannot_be_published_to_is_refused(server, scheme):
    ended = stream(clip("in.mkv"), server, f"--out={scheme}://me:hunter2@127.0.0.1:{free_port()}/a")
    assert ended.code == 1
    assert f"{scheme}://127.0.0.1" in ended.text and "hunter2" not in ended.text
    assert [path.name for path in Path().iterdir()] == ["in.mkv"]


def test_a_server_that_never_answers_a_publisher_holds_up_nothing(server):
    silent = socket.create_server(("127.0.0.1", 0))
    with (
        MjpegCamera(fps=25) as camera,
        running(f"""
        server.address = "{server}"
        [[camera]]
        name = "lobby"
        source = "{camera.url}"
        out = "rtsp://127.0.0.1:{silent.getsockname()[1]}/lobby"
    """) as sessions,
        silent,
        silent.accept()[0],
    ):
        eventually(lambda: frames_of(sessions["lobby"]) > 25)
        assert not sessions["lobby"].recorder.faults  # so it was still waiting


@pytest.mark.slow
@pytest.mark.usefixtures("libsrt")
def test_rtsp_in_and_rtsp_rtmp_and_srt_out_through_a_restart(
    server, start_media_server, caplog, monkeypatch
):
    media_server = start_media_server(password="hunter2@#")
    caplog.set_level("INFO", "sfumato.edge")
    monkeypatch.setenv("PASSWORD", "hunter2@#")
    monkeypatch.setattr(outlet, "_RETRY_S", 0.2)
    source = encode("in.mkv", "libx264", [picture(60, 96, 128)] * 10, max_b_frames=0)
    outs = {scheme: media_server.url(scheme, scheme) for scheme in ("rtsp", "rtmp", "srt")}

    def look(scheme):
        seen[scheme] = eventually(lambda: watch(media_server.url(scheme, user=VIEWER), 6), 30)

    with running(f"""
        server.address = "{server}"
        [[camera]]
        name = "lobby"
        source = "{media_server.url("camera", user="viewer:${PASSWORD}")}"
        fps = 12.5
        out = {list(outs.values())}
        report = "report.jsonl"
    """):
        for restart in (False, True):
            if restart:
                media_server.__exit__()
                media_server.__enter__()
            seen = {}
            with Camera(source, media_server.url("camera")):
                viewers = [threading.Thread(target=look, args=(scheme,)) for scheme in outs]
                [viewer.start() for viewer in viewers]
                [viewer.join() for viewer in viewers]
            assert seen.keys() == outs.keys()
            for times, levels in (zip(*frames, strict=True) for frames in seen.values()):
                assert np.median(np.diff(times)) == pytest.approx(0.08, abs=0.002)
                assert levels == pytest.approx([255 - 60] * 6, abs=5)
    assert "hunter2" not in caplog.text + str(report_lines())
    assert media_server.log.read_text().count("listener opened on 127.0.0.1") == 3


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["rtsp", "rtmp"])
def test_a_server_that_stalls_holds_up_no_thread(start_media_server, scheme):
    media_server = start_media_server()
    noise = np.random.default_rng(0).integers(0, 256, (8, 480, 640, 3), np.uint8)
    pauses_s, done = [], threading.Event()

    def tick():
        while not done.is_set():
            before = time.monotonic()
            time.sleep(0.01)
            pauses_s.append(time.monotonic() - before)

    (ticker := threading.Thread(target=tick)).start()
    try:
        with pytest.raises(OSError), LiveWriter(media_server.url("a", scheme)) as writer:
            for index in count():
                if "is publishing" in media_server.log.read_text():
                    os.kill(media_server.pid, signal.SIGSTOP)
                shown = Presentation(index, 1, Fraction(1, 25), Fraction(25))
                writer.write(noise[index % 8], shown)
                time.sleep(0.04)
    finally:
        done.set()
        ticker.join()
    assert "is publishing" in media_server.log.read_text()
    assert max(pauses_s) < TIMEOUT_S / 2


@pytest.mark.slow
@pytest.mark.usefixtures("libsrt")
def test_srt_is_sent_and_read_with_no_secret_in_the_process_list(server, start_media_server):
    media_server = start_media_server(password="hunter2", passphrase="hunter2 o'&#hunter2")
    secret = "&passphrase=" + quote("hunter2 o'&#hunter2")
    out = media_server.url("a", "srt") + secret
    source = media_server.url("a", "srt").replace("publish:a", "read:a:viewer:hunter2")
    with (
        MjpegCamera(fps=25) as camera,
        running(f"""
            server.address = "{server}"
            camera = [
                {{name = "a", source = "{camera.url}", out = "{out}"}},
                {{name = "b", source = "{source}{secret}", record = "video"}},
                {{name = "c", source = "{source}&passphrase=hunter2-is-wrong"}},
            ]
        """) as sessions,
    ):
        eventually(lambda: frames_of(sessions["b"]) > 25, 60)
        commands = subprocess.getoutput(f"ps -ww -o args= --ppid {os.getpid()}")
    assert "sfumato.media.publisher" in commands and "hunter2" not in commands
    assert frames_of(sessions["c"]) == 0
    assert np.median(np.diff(frame_times(min(Path("video").iterdir())))) == pytest.approx(
        0.04, abs=0.02
    )


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="the ffmpeg program is the other end")
@pytest.mark.parametrize("ours", ["source", "output"])
@pytest.mark.usefixtures("libsrt")
def test_srt_listens_for_ffmpeg(server, ours):
    source = encode("in.mkv", "libx264", [picture(60, 96, 128)] * 50, gop_size=5, max_b_frames=0)
    url = f"srt://127.0.0.1:{free_port(socket.SOCK_DGRAM)}?passphrase=hunter2hunter2&latency=200000"
    listening, calling = f"{url}&mode=listener", f"{url}&connect_timeout=30000"
    work = ["-i", calling, "-c", "copy", "out.mkv"]
    if ours == "source":
        work = ["-re", "-stream_loop", "-1", "-i", source, "-c", "copy", "-f", "mpegts", calling]
    with subprocess.Popen(["ffmpeg", "-nostdin", "-v", "quiet", *work]) as peer:
        try:
            if ours == "source":
                ended = stream(listening, server, "--out=out.mkv", "--duration=2", "--lossless")
            else:
                ended = stream(source, server, f"--out={listening}")
                peer.wait(PATIENCE_S)
        finally:
            peer.kill()
    assert ended.code == 0, ended.text
    assert len(frame_times("out.mkv")) == pytest.approx(50, abs=1)


@pytest.mark.slow
@pytest.mark.usefixtures("libsrt")
def test_the_agent_exits_cleanly_while_it_waits_for_srt(server):
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", 0))
        silent.settimeout(PATIENCE_S)
        port = free_port(socket.SOCK_DGRAM)
        Path("site.toml").write_text(f"""
            server.address = "{server}"
            camera = [
                {{name = "a", source = "srt://127.0.0.1:{port}?mode=listener"}},
                {{name = "b", source = "srt://127.0.0.1:{silent.getsockname()[1]}"}},
            ]
        """)
        with subprocess.Popen([sys.executable, "-m", "sfumato.cli", "edge", "site.toml"]) as agent:
            try:
                silent.recv(1)
            finally:
                agent.terminate()
    assert agent.returncode == 0
