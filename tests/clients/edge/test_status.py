import re
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from sfumato.server import local_server
from tests.cli.toy_files import clip
from tests.clients.edge.sites import MjpegCamera, frames_of, running
from tests.server.toys import ToyEngine, eventually


@pytest.fixture(autouse=True)
def logged_and_quick_to_stop(caplog, monkeypatch):
    monkeypatch.setattr("sfumato.clients.edge.agent._DRAIN_S", 0.1)
    caplog.set_level("INFO", "sfumato.edge")


@pytest.fixture
def camera():
    with MjpegCamera(fps=50) as opened:
        yield opened


def site(address, camera, more=""):
    return f"""
        server.address = "{address}"
        agent.status_every_s = 0.2
        [[camera]]
        name = "lobby"
        source = "{camera.url}"
        {more}
    """


@pytest.mark.parametrize("delivery", ["buffer_s = 0.2", "live = true", "buffer_s = 1000"])
def test_a_server_that_is_too_slow_is_overloaded(camera, caplog, monkeypatch, delivery):
    monkeypatch.setattr("sfumato.clients.edge.status._TOLERATED_GROWTH_S", 0.05)
    with (
        local_server(ToyEngine(delay_s=0.3)) as server,
        running(site(server.address, camera, delivery)) as sessions,
    ):
        eventually(lambda: caplog.text.count("lobby: overloaded;") >= 2)
    kept, dropped, failed = map(
        int,
        re.search(r"stopped;.* (\d+) frames?, (\d+) dropped, (\d+) failed", caplog.text).groups(),
    )
    assert dropped > kept == frames_of(sessions["lobby"]) > 0
    assert kept + dropped + failed == sessions["lobby"].captured


def test_a_slow_first_answer_is_not_a_server_that_is_down(camera, caplog):
    (engine := ToyEngine()).running.clear()
    with local_server(engine) as server, running(site(server.address, camera)):
        eventually(lambda: "lobby: waiting for the server's answer;" in caplog.text)
        engine.running.set()
        eventually(lambda: "lobby: ok;" in caplog.text)
    assert "server down" not in caplog.text


@pytest.mark.parametrize(
    ("settings", "more", "cause"),
    [
        ({"tokens": ["a-long-enough-token-for-tests"]}, "", r"refused \(.*token"),
        ({}, "gallery_id = 'another'", r"refused \(.*gallery"),
        ({"max_image_bytes": 100}, "", r"frames fail \(.*limit"),
    ],
)
def test_a_refusal_is_named(camera, caplog, settings, more, cause):
    with (
        local_server(ToyEngine(), **settings) as server,
        running(site(server.address, camera, more)) as sessions,
    ):
        eventually(lambda: re.search(f"lobby: (camera down, )?{cause}", caplog.text))
    assert "upgrade" not in caplog.text
    assert "server down" not in caplog.text and frames_of(sessions["lobby"]) == 0


def test_a_server_that_is_not_there_is_down(camera, caplog):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with running(site(f"127.0.0.1:{unused.getsockname()[1]}", camera)):
            eventually(lambda: "lobby: server down;" in caplog.text)


def test_the_logged_address_of_metrics_on_ipv6_opens(server, camera, caplog):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with running(f"agent.metrics = '[::1]:0'\n{site(server, camera)}"):
        url = eventually(lambda: re.search(r"metrics at (\S+)", caplog.text))[1]
        with urllib.request.urlopen(url) as page:
            assert b"sfumato_edge_camera_up" in page.read()
    assert url.startswith("http://[::1]:")


@pytest.mark.skipif(sys.platform != "linux", reason="this asks Linux's prctl")
def test_the_agent_is_not_dumpable(server):
    source = clip("a.mkv")
    Path("site.toml").write_text(
        f"server.address = '{server}'\ncamera = [{{name = 'a', source = '{source}'}}]"
    )
    script = (
        "import atexit, ctypes; from sfumato.clients.edge.command import main; "
        "atexit.register(lambda: print(ctypes.CDLL(None).prctl(3))); main()"
    )
    run = subprocess.run(
        [sys.executable, "-c", script, "site.toml"], capture_output=True, check=True
    )
    assert run.stdout == b"0\n"
