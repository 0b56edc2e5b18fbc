from pathlib import Path

import pytest

from sfumato.benchmarks.edge.site import Camera, free_port
from sfumato.server import local_server
from tests.cli.command import sfumato
from tests.cli.toy_files import clip
from tests.clients.edge.sites import SECRET, Receiver, scene, with_noise
from tests.clients.toy_camera import network_camera
from tests.media.clips import encode
from tests.server.toys import ToyEngine

TOKEN = "a-long-enough-token-for-tests"


def probe(config):
    Path("site.toml").write_text(config)
    ended = sfumato("edge", "site.toml", "--probe")
    assert "hunter2" not in ended.text
    return ended.code, ended.text.splitlines()


def faults(lines):
    return [line.removeprefix("FAIL  ") for line in lines if line.startswith("FAIL")]


def test_a_sound_site_passes_and_nothing_is_written(server):
    source = clip("a.mkv", [60, 70, 80], [0, 200, 400])
    with Receiver() as receiver:
        code, lines = probe(f"""
            server.address = "{server}"
            agent.log = "logs/edge.log"
            [[camera]]
            name = "lobby"
            source = "{source}"
            record = "video"
            visits = "visits.jsonl"
            webhook = "{receiver.url}"
            webhook_secret = "{SECRET}"
        """)
    assert (code, faults(lines), lines[-1]) == (0, [], "no faults")
    assert lines[2].endswith("used at 5.0 frames/s")
    assert lines[3] == "ok    lobby: server: it protected a frame with 1 face"
    assert [message["type"] for message in receiver.taken] == ["probe"]
    assert sorted(path.name for path in Path().iterdir()) == ["a.mkv", "site.toml"]


def test_every_fault_of_every_camera_is_named(server):
    slow = range(0, 12_000, 1000)
    Path("file").touch()
    with network_camera(b"", 401) as locked, Receiver(lambda _: 401) as receiver:
        code, lines = probe(f"""
            server.address = "{server}"
            defaults.webhook_secret = "{SECRET}"
            camera = [
                {{name = "locked", source = "{locked}"}},
                {{name = "absent", source = "rtsp://me:hunter2@127.0.0.1:{free_port()}/"}},
                {{name = "dark", source = "{clip("dark.mkv", [3] * 12, slow)}"}},
                {{name = "stuck", source = "{clip("stuck.mkv", [60] * 12, slow)}"}},
                {{name = "keyed", source = "{clip("a.mkv")}", gallery_id = "another"}},
                {{name = "full", source = "a.mkv", record = "file/video", visits = "."}},
                {{name = "hook", source = "a.mkv", webhook = "{receiver.url}/hunter2"}},
            ]
        """)
    expected = [
        ("locked: camera", "401 Unauthorized"),
        ("absent: camera", "Connection refused"),
        ("dark: camera", "the picture is black"),
        ("stuck: camera", "the picture is frozen"),
        ("keyed: server", "gallery"),
        ("full: output", "Not a directory"),
        ("full: output", "Is a directory"),
        ("hook: webhook", "401 Unauthorized"),
    ]
    for fault, (subject, cause) in zip(faults(lines), expected, strict=True):
        assert fault.startswith(subject) and cause in fault
    assert (code, lines[-1]) == (1, "8 faults")


def test_the_server_the_token_and_a_limit_are_told_apart():
    def tried(address, token):
        camera = f"camera = [{{name = 'a', source = '{source}'}}]"
        _, lines = probe(f"server = {{address = '{address}', token = '{token}'}}\n{camera}")
        assert any(line.startswith("ok    a: camera") for line in lines)
        (fault,) = faults(lines)
        return fault

    source = clip("a.mkv")
    with local_server(ToyEngine(), tokens=[TOKEN], max_image_bytes=100) as server:
        assert tried(server.address, "hunter2").startswith("token: ")
        assert tried(server.address, TOKEN).startswith("a: server: ")
    assert tried(f"127.0.0.1:{free_port()}", TOKEN).startswith("server: nothing is listening")


def test_it_does_not_go_with_check():
    assert sfumato("edge", "site.toml", "--check", "--probe").code == 2


@pytest.mark.slow
def test_rtsp_cameras_behind_a_media_server(server, start_media_server):
    media = start_media_server(password="hunter2")
    settings = {"max_b_frames": 0, "gop_size": 10}
    still = encode(Path("still.mkv"), "libx264", with_noise(scene(), 30, 2), **settings)
    stuck = encode(Path("stuck.mkv"), "libx264", [scene()] * 10, **settings)
    with Camera(still, media.url("still")), Camera(stuck, media.url("stuck")):
        _, lines = probe(f"""
            server.address = "{server}"
            camera = [
                {{name = "still", source = "{media.url("still", user="viewer:hunter2")}"}},
                {{name = "stuck", source = "{media.url("stuck", user="viewer:hunter2")}"}},
                {{name = "wrong", source = "{media.url("still", user="viewer:hunter22")}"}},
            ]
        """)
    frozen, wrong = faults(lines)
    assert frozen == "stuck: camera: the picture is frozen"
    assert wrong.startswith("wrong: camera") and "401" in wrong
