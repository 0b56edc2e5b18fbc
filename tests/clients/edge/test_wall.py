"""The agent's HTTP port, without a browser."""

import json
import ssl
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path

import pytest

from sfumato.benchmarks.edge.site import free_port
from sfumato.media.codec import decode_image
from sfumato.server import local_server
from tests.cli.command import sfumato
from tests.clients.edge.sites import SECRET, MjpegCamera, Receiver, frames_of, running
from tests.clients.relay import Relay
from tests.server.toys import ToyEngine, eventually, picture

TOKEN = "a-long-enough-token-for-tests"
VISITOR = [picture(9, 48, 64), picture(60, 48, 64)]  # the toy engine ends a visit at each 9


class Wall:
    def __init__(self, port, sessions):
        self.port, self.sessions = port, sessions

    def get(self, path, tls=None, **headers):
        place = "127.0.0.1", self.port
        with closing(
            HTTPSConnection(*place, context=tls) if tls else HTTPConnection(*place)
        ) as link:
            link.request("GET", f"/{path}", headers=headers)
            answer = link.getresponse()
            return answer.status, answer.read()

    def json(self, path):
        return json.loads(self.get(path)[1])

    def reason(self, state):
        """Waits until /healthz gives it, and returns its cause."""

        def causes():
            status, body = self.get("healthz")
            found = [each for each in json.loads(body)["reasons"] if each["state"] == state]
            return status == 503 and found

        return eventually(causes)[0]["cause"]

    def recover(self):
        eventually(lambda: self.get("healthz") == (200, b'{"healthy": true, "reasons": []}'))


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    for name, seconds in {
        "agent._DRAIN_S": 0.1,
        "agent._DELIVERY_S": 0,
        "delivery._RETRY_S": 0.05,
        "outlet._RETRY_S": 0.05,
        "outlet.PROOF_S": 0.05,
        "status._WINDOW_S": 0.5,
    }.items():
        monkeypatch.setattr(f"sfumato.clients.edge.{name}", seconds)


@pytest.fixture
def camera():
    with MjpegCamera(25, VISITOR) as opened:
        yield opened


@contextmanager
def wall_of(server, camera, more="", agent=""):
    port = free_port()
    with running(f"""
        server.address = "{server}"
        [agent]
        http = "127.0.0.1:{port}"
        {agent}
        [[camera]]
        name = "lobby"
        source = "{camera.url.replace("//", "//me:hunter2@")}"
        {more}
    """) as sessions:
        eventually(lambda: all(map(frames_of, sessions.values())))
        yield Wall(port, sessions)


def test_it_gives_the_protected_frame_the_figures_and_visits_with_and_without_crops(server, camera):
    camera.pictures = [picture(9, 48, 64)]
    with Relay(server) as link, wall_of(link.address, camera) as wall:
        eventually(lambda: frames_of(wall.sessions["lobby"]) > 30)
        status = wall.json("status")
        (lobby,), latest = status["cameras"], status["visits"][0]
        assert decode_image(wall.get(lobby["frame"])[1]).mean() == pytest.approx(246, abs=2)
        assert lobby["frames_per_s"] > 0 and lobby["delay_s"] > 0
        assert len(status["visits"]) == 24 and latest["camera"] == "lobby"
        assert wall.get("frames/1")[0] == wall.get("crops/visit_0")[0] == 404
        camera.pictures = [picture(60, 48, 64)]  # a face with no visit, until the link breaks
        eventually(lambda: decode_image(wall.get("frames/0")[1]).mean() < 200)
        assert wall.get(wall.json("status")["visits"][0]["crop"])[0] == 200
        link.cut()
        eventually(lambda: any(not visit["crop"] for visit in wall.json("status")["visits"]))


@pytest.mark.parametrize(
    ("more", "cause", "has_crops"),
    [
        ("mode = 'gender'", "gender", False),
        ("strength = 0.99", "strength", False),
        ("mode = 'gender'\noutput = 'crops'", "gender", False),
        ("output = 'crops'", "crops only", True),
    ],
)
def test_a_camera_that_may_show_a_real_face_or_has_no_frames_shows_its_status_only(
    camera, more, cause, has_crops
):
    with (
        local_server(ToyEngine(), min_strength=0) as server,
        wall_of(server.address, camera, more) as wall,
    ):
        visit = eventually(lambda: wall.json("status")["visits"])[0]
        (lobby,) = wall.json("status")["cameras"]
        assert lobby["frame"] is None and cause in lobby["withheld"] and lobby["frames"]
        assert wall.get("frames/0")[0] == 404
        assert (wall.get(f"crops/{visit['id']}")[0] == 200) == bool(visit["crop"]) == has_crops


def test_healthz_names_each_part_that_is_down_until_it_is_back(server, camera):
    Path("video").touch()
    with (
        Relay(server) as link,
        Receiver(lambda _: 500) as receiver,
        wall_of(
            link.address,
            camera,
            f"record = 'video'\nwebhook = '{receiver.url}/hunter2'\nwebhook_secret = '{SECRET}'",
        ) as wall,
    ):
        assert wall.reason("output down") == "cannot write video: File exists"
        assert wall.reason("webhook down").startswith(f"cannot post to {receiver.url}: it answers")
        metrics = wall.get("metrics")[1].decode()
        for name in ("healthy", "outputs_up", "webhook_up", "webhook_delivered_total"):
            assert f'sfumato_edge_{name}{{camera="lobby"}} 0.0' in metrics
        Path("video").unlink()
        receiver.answer = lambda _: 204
        wall.recover()
        link.accepting = False
        link.cut()
        assert link.address in wall.reason("server down")
        assert wall.get("frames/0")[0] == 404
        link.accepting = True
        wall.recover()
        camera.on = False
        assert wall.reason("camera down").startswith("cannot read http://127.0.0.1:")
        assert wall.get("frames/0")[0] == 404 and b"hunter2" not in wall.get("status")[1]
        camera.on = True
        wall.recover()
        assert wall.get("frames/0")[0] == 200


def test_healthz_names_a_black_or_frozen_picture_and_an_overloaded_server(camera, monkeypatch):
    for name in ("BLACK_AFTER_S", "FROZEN_AFTER_S"):
        monkeypatch.setattr(f"sfumato.clients.edge.picture_watch.{name}", 0.3)
    with local_server(engine := ToyEngine()) as server, wall_of(server.address, camera) as wall:
        for level, fault in (2, "black"), (60, "frozen"):
            camera.pictures = [picture(level, 48, 64)]
            wall.reason(f"{fault} picture")
            assert f'picture_{fault}{{camera="lobby"}} 1.0' in wall.get("metrics")[1].decode()
        camera.pictures, engine.delay_s = VISITOR, 0.3
        assert "dropped" in wall.reason("overloaded")
        engine.delay_s = 0
        wall.recover()


def test_a_buffer_that_has_filled_slowly_is_an_overload(camera, monkeypatch):
    monkeypatch.setattr("sfumato.clients.edge.status._TOLERATED_HELD_S", 0.3)
    with (
        local_server(ToyEngine(delay_s=0.3)) as server,
        wall_of(server.address, camera, "live = false") as wall,
    ):
        assert "held" in wall.reason("overloaded")


def test_foreign_host_names_and_other_sites_pages_are_refused(server, camera):
    with wall_of(server, camera, agent="http_hosts = 'wall.example'") as wall:
        for path in ("", "status", "frames/0", "healthz", "metrics"):
            assert wall.get(path, Host="other.example")[0] == 403
            assert wall.get(path, Origin="http://other.example")[0] == 403
        for name in ("localhost", "wall.example"):
            assert wall.get("frames/0", Host=f"{name}:{wall.port}")[0] == 200


def test_a_token_guards_all_but_the_pages_files_and_the_verdict_of_healthz(server, camera, pairs):
    cert, key = pairs["right"]
    agent = f"http_token = '{TOKEN}'\nhttp_cert = '{cert}'\nhttp_key = '{key}'"
    tls = ssl.create_default_context(cafile=cert)
    with wall_of(server, camera, agent=agent) as wall:
        visit_id = eventually(lambda: list(wall.sessions["lobby"].preview.visits))[-1]
        for path in (f"crops/{visit_id}", "status", "frames/0", "metrics"):
            assert wall.get(path, tls, Authorization=f"Bearer {TOKEN}")[0] == 200
            assert wall.get(f"{path}?token={TOKEN}", tls)[0] == 401
            for wrong in (f"Bearer {TOKEN}x", "Bearer ", "Bearer é", f"Basic {TOKEN}"):
                assert wall.get(path, tls, Authorization=wrong)[0] == 401
        assert b"lobby" not in wall.get("", tls)[1] and wall.get("wall.js", tls)[0] == 200
        camera.on = False
        eventually(lambda: wall.get("healthz", tls) == (503, b'{"healthy": false}'))
        assert b"lobby" in wall.get("healthz", tls, Authorization=f"Bearer {TOKEN}")[1]


def test_a_port_that_is_taken_stops_the_agent_with_the_cause(server, camera):
    Path("site.toml").write_text(f"""
        server.address = "{server}"
        agent.http = "{camera.url.split("/")[2]}"
        camera = [{{name = "a", source = "{camera.url}"}}]
    """)
    ended = sfumato("edge", "site.toml")
    assert ended.code == 1 and "the port is in use" in ended.text
