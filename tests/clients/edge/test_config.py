from pathlib import Path

import pytest

from sfumato.clients.edge.config import read_site
from sfumato.media import srt
from sfumato.media.errors import InputError
from sfumato.v1 import sfumato_pb2 as pb
from tests.cli.command import sfumato
from tests.clients.edge.sites import SECRET

EXAMPLE = Path(__file__).parents[3] / "examples/edge/site.toml"
CAMERA = '[[camera]]\nname = "lobby"\nsource = "rtsp://me:hunter2@camera.example/live"\n'


def read(text, encoding="utf-8"):
    Path("site.toml").write_bytes(text.encode(encoding))
    return read_site(Path("site.toml"))


def test_the_example_is_sound_however_it_is_saved(monkeypatch):
    for name in ("LOBBY_PASSWORD", "YARD_PASSWORD"):
        monkeypatch.setenv(name, "x")
    site = read_site(EXAMPLE)
    assert [(plan.name, plan.options.output, plan.live) for plan in site.plans] == [
        ("lobby", "frame", False),
        ("yard", "frame", True),
        ("door", "crops", False),
    ]
    assert read(EXAMPLE.read_text().replace("\n", "\r\n"), "utf-8-sig") == site
    assert sfumato("edge", EXAMPLE, "--check").text.endswith("3 cameras\n")


def test_secrets_come_from_the_environment_or_a_file(monkeypatch):
    monkeypatch.setenv("PASSWORD", "p@ss/word")
    monkeypatch.setenv("WHOLE", "rtsp://a:b@camera.example/")
    Path("secret").write_bytes(b"\xef\xbb\xbfa b\r\n")
    site = read("""
        defaults = {key = "${file:secret}", fps = 5}
        camera = [
            {name = "a", source = "rtsp://me:${PASSWORD}@camera.example/?p=${file:secret}"},
            {name = "b", source = "${WHOLE}", fps = 2},
            {name = "c", source = 0},
        ]
    """)
    assert [(plan.source, plan.fps, plan.options.key) for plan in site.plans] == [
        ("rtsp://me:p%40ss%2Fword@camera.example/?p=a%20b", 5, "a b"),
        ("rtsp://a:b@camera.example/", 2, "a b"),
        ("0", 5, "a b"),
    ]
    assert "word" not in repr(site)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "camera: there is none"),
        (CAMERA.replace("[[camera]]", "[camera]"), "camera: start each camera with [[camera]]"),
        (CAMERA.replace("camera]", "cameras]"), "cameras: no such key; did you mean camera?"),
        (CAMERA + "keep_day = 3", "camera 'lobby': keep_day: no such key; did you mean keep_days?"),
        (CAMERA + 'fps = "5"', "camera 'lobby': fps: input should be a valid number"),
        (CAMERA + "fps = 5,5", "line 4"),
        (CAMERA + '[defaults]\nmode = "blur"', "defaults.mode: must be one of identity,"),
        (CAMERA + "[server]\naddress = 'host'", "server.address: must be HOST:PORT"),
        (CAMERA + "[server]\ntls_ca = 'ca.pem'", "server.tls_ca: cannot read the file ca.pem"),
        (CAMERA + "[server]\naddress = 'gpu.example:50051'", "allow_insecure"),
        (CAMERA + "source_ca = 'site.toml'", "source_ca: no PEM certificate can be read"),
        (CAMERA.replace("rtsp", "rist"), "source: cannot read rist://camera.example: the URL must"),
        (CAMERA + 'out = "srt://a.example:1?passphrase=hunter2"', "passphrase has 10 to 79 bytes"),
        (CAMERA + 'out = "srt://a.example:1?pasphrase=hunter2"', "takes only passphrase,"),
        (CAMERA + 'out = "srt://a.example"', "out: an SRT URL needs HOST:PORT"),
        (CAMERA + 'key = "${ABSENT}"', "key: the environment variable ABSENT is not set"),
        (CAMERA + 'record = "C:\\temp"', "record: the path has a control character"),
        (CAMERA + 'record = "a.mkv"', "record: must be a folder"),
        (CAMERA + 'record = "a"\noutput = "crops"', "camera 'lobby': output:"),
        (CAMERA + 'out = "a.mp4"', "camera 'lobby': out: one video file"),
        (CAMERA + 'out = "ftp://me:hunter2@host/a"', "out: cannot publish to ftp://host"),
        (CAMERA + 'out = ["a.m3u8", "a.m3u8"]', "out: the same place"),
        (CAMERA.replace("lobby", "Zoë") + CAMERA.replace("lobby", "Zoe\u0308"), "name: another"),
        (CAMERA + "[agent]\nhttp = 'http://127.0.0.1:80'", "agent.http: must be HOST:PORT"),
        (CAMERA + "[agent]\nhttp = '0.0.0.0:80'\nhttp_insecure = true", "needs a token"),
        (CAMERA + f"[agent]\nhttp = '[::]:80'\nhttp_token = '{SECRET}'", "give http_cert and"),
        (CAMERA + "[agent]\nhttp_token = 'hunter2'", "agent.http_token: must be 16 or more"),
        (CAMERA + "[agent]\nhttp_hosts = 'wall.example:80'", "http_hosts: must be host names"),
        (CAMERA + "[agent]\nhttp = '[::1]:80'\nhttp_key = 'site.toml'", "give both or neither"),
        (CAMERA + "webhook = 'https://a.example/hunter2'", "webhook_secret: a webhook needs one"),
        (CAMERA + "webhook_secret = 'whsec_hunter2'", "webhook_secret: must be whsec_"),
        (CAMERA + "webhook = 'http://a.example/hunter2'", "webhook_insecure = true"),
        (CAMERA + "webhook = 'http://127.0.0.1@a.example/'", "webhook_insecure = true"),
        (CAMERA + "webhook = 'https://me:hunter2/@a.example'", "webhook: must be a URL"),
        (CAMERA + "webhook = 'a.example/hunter2'", "webhook: must be a URL"),
        (CAMERA + CAMERA, "camera 'lobby': name: another"),
        (CAMERA.replace("lobby", "../up"), "name: must suit a file"),
        (CAMERA.replace("rtsp://", ""), "camera 'lobby': source: not a URL"),
        (CAMERA.replace('name = "lobby"', ""), "camera 1: name: field required"),
    ],
)
def test_a_mistake_is_named_with_its_key_and_no_password(text, message):
    Path("site.toml").write_text(text, "utf-8")
    ended = sfumato("edge", "site.toml")
    assert ended.code == 1
    assert message in ended.text
    assert "hunter2" not in ended.text


@pytest.mark.parametrize("key", ["tls = true", "allow_insecure = true"])
def test_a_server_beyond_loopback_needs_tls_or_permission(key):
    site = read(f"{CAMERA}[server]\naddress = 'gpu.example:50051'\n{key}")
    assert bool(site.connection["tls"]) != site.connection["allow_insecure"]


@pytest.mark.parametrize(
    "text",
    [CAMERA.replace("rtsp", "srt").replace("/live", ":1"), CAMERA + "out = 'srt://a.example:1'"],
)
def test_srt_is_refused_without_its_library(text, monkeypatch):
    monkeypatch.setattr("ctypes.util.find_library", lambda name: None)
    monkeypatch.setattr(srt, "_library", srt._library.__wrapped__)
    with pytest.raises(InputError, match="SRT needs the libsrt library"):
        read(text)


def test_the_wall_and_a_webhook_go_in_clear_beyond_loopback_only_with_permission():
    site = read(f"""{CAMERA}
        webhook = "http://me:hunter2@backend.example/"
        webhook_secret = "{SECRET}"
        webhook_insecure = true
        [agent]
        http = "0.0.0.0:8081"
        http_token = "hunter2-hunter2-hunter2"
        http_insecure = true
    """)
    assert site.wall.port == 8081 and site.plans[0].webhook.spool == Path("spool/lobby")
    assert "hunter2" not in repr(site) and SECRET not in repr(site)


def test_a_wall_changes_only_a_camera_that_has_no_other_use():
    def delivery(more):
        (plan,) = read(f"agent.http = 'localhost:0'\n{CAMERA}{more}").plans
        return plan.options.output, plan.live, plan.wants_visits

    assert delivery("") == ("frame", True, True)
    assert delivery("visits = 'v.jsonl'") == delivery("out = 'crops'") == ("crops", False, True)
    assert delivery("record = 'video'\neffort = 'high'") == ("frame", False, False)


def test_every_mode_of_the_contract_can_be_chosen():
    for mode in (name.removeprefix("MODE_").lower() for name in pb.Mode.keys()[1:]):
        assert read(f"{CAMERA}mode = '{mode}'").plans[0].options.mode == mode
