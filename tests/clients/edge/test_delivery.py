import base64
import hmac
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from sfumato.benchmarks.edge.site import free_port
from sfumato.clients import Image, Visit
from sfumato.clients.edge.config import read_site
from sfumato.clients.edge.delivery import Delivery
from sfumato.clients.edge.visit_log import TimedVisit
from sfumato.media.codec import decode_image
from tests.cli.command import report_lines, sfumato
from tests.cli.toy_files import clip
from tests.clients.edge.sites import SECRET, MjpegCamera, Receiver, frames_of, running
from tests.clients.proxy import Proxy
from tests.server.toys import PATIENCE_S, eventually, picture

CROP = b"a protected face"


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("sfumato.clients.edge.delivery._RETRY_S", 0.02)


@pytest.fixture
def receiver():
    with Receiver() as opened:
        yield opened


def site(url, more="", source=0, server="127.0.0.1:1"):
    return f"""
        server.address = "{server}"
        [[camera]]
        name = "lobby"
        source = "{source}"
        webhook = "{url}"
        webhook_secret = "{SECRET}"
        {more}
    """


@contextmanager
def delivering(url, more=""):
    Path("site.toml").write_text(site(url, more))
    (plan,), notes = read_site(Path("site.toml")).plans, []
    with Delivery(plan, plan.webhook, notes.append) as delivery:
        delivery.notes = notes
        yield delivery


def visit(track, crop=CROP, final=True):
    times = {"first_seen_s": 0, "last_seen_s": 1}
    seen = Visit(track=track, connection=1, **times, final=final, crop=crop and Image(data=crop))
    return TimedVisit(seen, f"visit_{track}", "lobby", 0, 1)


def tracks(receiver):
    return [message["data"]["track"] for message in receiver.taken]


def spooled():
    return sorted(Path("spool/lobby").iterdir())


def nowhere():
    return f"http://127.0.0.1:{free_port()}"


def test_a_visit_arrives_signed_with_its_crop_and_the_fields_of_the_visits_file(server, receiver):
    url = receiver.url.replace("//", "//me:hunter%402@") + "/é v?key=hunter2"
    source = clip("a.mkv", [60, 9])
    Path("site.toml").write_text(site(url, "visits = 'visits.jsonl'", source, server), "utf-8")
    assert sfumato("edge", "site.toml").code == 0
    for (path, headers, body), line in zip(
        receiver.tried, report_lines("visits.jsonl"), strict=True
    ):
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        digest = hmac.digest(base64.b64decode(SECRET.removeprefix("whsec_")), signed, "sha256")
        assert headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"
        assert int(headers["webhook-timestamp"]) == pytest.approx(time.time(), abs=PATIENCE_S)
        assert path == "/%C3%A9%20v?key=hunter2"
        assert headers["Authorization"] == f"Basic {base64.b64encode(b'me:hunter@2').decode()}"
        data, file = json.loads(body)["data"], line.pop("file")
        crop = file and base64.b64encode(Path(file).read_bytes()).decode()
        assert data == line | {"id": data["id"], "crop": crop}
    seen, unseen = (message["data"] for message in receiver.taken)
    assert decode_image(base64.b64decode(seen["crop"])).shape == (8, 8, 3)
    assert unseen["crop"] is None and unseen["id"] != seen["id"]
    assert spooled() == []


def test_a_repeat_has_the_same_id_and_an_open_visit_a_type_of_its_own(receiver):
    receiver.answer = lambda _: 503 if len(receiver.tried) < 3 else 200
    with delivering(receiver.url + "/hunter2") as delivery:
        delivery.put(visit(1, final=False))
        eventually(lambda: "the webhook is back" in delivery.notes)
        delivery.put(visit(1))
        eventually(lambda: delivery.delivered == 2)
    *repeats, last = (headers["webhook-id"] for _, headers, _ in receiver.tried)
    assert len(repeats) == 3 and len(set(repeats)) == 1 and last not in repeats
    assert [message["type"] for message in receiver.taken] == ["visit.ongoing", "visit.ended"]
    assert delivery.notes[:2] == [
        f"cannot post to {receiver.url}: it answers 503 Service Unavailable; retrying",
        "the webhook is back",
    ]


def test_undelivered_visits_outlast_a_restart_in_order_with_their_ids(receiver):
    with delivering(nowhere()) as delivery:
        for track in range(3):
            delivery.put(visit(track))
        assert "refused" in eventually(lambda: delivery.fault)
    assert delivery.notes[-1] == "3 visits not yet delivered to the webhook"
    files = spooled()
    assert not any(SECRET[6:].encode() in file.read_bytes() for file in files)
    assert Path("spool/lobby").stat().st_mode & 0o077 == 0
    files[0].with_name(f".{files[0].name}").write_text("{torn by a power cut")
    Path("spool/lobby/notes.txt").touch()
    with delivering(receiver.url) as delivery:
        eventually(lambda: not delivery.spool.waiting())
    assert tracks(receiver) == [0, 1, 2]
    assert base64.b64decode(receiver.taken[0]["data"]["crop"]) == CROP
    ids = [headers["webhook-id"] for _, headers, _ in receiver.tried]
    assert ids == [file.stem.partition("-")[2] for file in files]
    assert spooled() == [Path("spool/lobby/notes.txt")]


def test_a_full_spool_loses_its_oldest_and_says_so(receiver):
    with delivering(nowhere(), "spool_mb = 0.05") as delivery:
        for track in range(7):
            delivery.put(visit(track, bytes(10_000)))
            assert sum(file.stat().st_size for file in spooled()) <= 50_000
    assert delivery.spool.dropped == sum("the spool is full" in n for n in delivery.notes) == 4
    with delivering(receiver.url, "spool_mb = 0.04") as delivery:
        eventually(lambda: not delivery.spool.waiting())
    assert tracks(receiver) == [5, 6]


@pytest.mark.parametrize("status", [307, 400, 500])
def test_a_message_that_is_refused_is_kept_and_holds_up_no_other(receiver, status):
    receiver.answer = lambda message: 204 if message["data"]["crop"] else status
    with delivering(receiver.url) as delivery:
        for each in visit(1, crop=None), visit(2), visit(3):
            delivery.put(each)
        eventually(lambda: len(spooled()) == 1)
        assert tracks(receiver) == [2, 3] and str(status) in delivery.fault
        spooled()[0].unlink()
        eventually(lambda: not delivery.fault)
    assert {path for path, _, _ in receiver.tried} == {"/"}


@pytest.mark.parametrize("real", ["mode = 'gender'", "strength = 0.99"])
def test_a_crop_that_shows_the_real_face_is_sent_but_never_stored(receiver, real):
    receiver.answer = lambda _: 503
    with delivering(receiver.url, real) as delivery:
        delivery.put(visit(1))
        (file,) = spooled()
        assert json.loads(file.read_bytes())["data"]["crop"] is None
        receiver.answer = lambda _: 204
        (message,) = eventually(lambda: receiver.taken)
    assert base64.b64decode(message["data"]["crop"]) == CROP


def test_a_spool_that_cannot_be_written_is_a_fault_but_loses_nothing(receiver):
    Path("spool").touch()
    with delivering(receiver.url) as delivery:
        delivery.put(visit(1))
        eventually(lambda: tracks(receiver) == [1])
        assert delivery.fault == "cannot write spool/lobby: Not a directory"
        Path("spool").unlink()
        delivery.put(visit(2))
        assert delivery.fault is None


@pytest.mark.parametrize(
    ("pair", "trust", "taken"),
    [
        ("right", "", False),
        ("right", "webhook_ca = '{ca}'", True),
        ("misnamed", "webhook_ca = '{ca}'", False),
        ("misnamed", "webhook_insecure = true", True),
    ],
)
def test_https_checks_the_certificate_and_takes_no_proxy(pairs, monkeypatch, pair, trust, taken):
    with Proxy("127.0.0.1:0") as proxy, Receiver(tls=pairs[pair]) as receiver:
        for name, value in proxy.environment.items():
            monkeypatch.setenv(name, value)
        with delivering(receiver.url, trust.format(ca=pairs[pair][0])) as delivery:
            delivery.put(visit(1))
            eventually(lambda: delivery.delivered or delivery.fault)
    assert (bool(receiver.tried), proxy.asked) == (taken, [])
    assert taken or "its certificate is refused" in delivery.fault


def test_a_receiver_that_hangs_holds_up_no_camera(server, receiver, caplog, monkeypatch):
    monkeypatch.setattr("sfumato.clients.edge.status._TOLERATED_WEBHOOK_S", 0.1)
    caplog.set_level("INFO", "sfumato.edge")
    released = threading.Event()
    receiver.answer = lambda _: released.wait(PATIENCE_S) and 204
    with (
        MjpegCamera(25, [picture(9, 48, 64), picture(60, 48, 64)]) as camera,
        running(
            "agent.status_every_s = 0.1" + site(receiver.url, "", camera.url, server)
        ) as cameras,
    ):
        lobby = cameras["lobby"]
        eventually(lambda: frames_of(lobby) > 20 and "webhook behind" in caplog.text)
        assert len(receiver.tried) == 1 and lobby.meter.dropped == 0
        released.set()
    assert len(receiver.taken) == lobby.meter.counts["visits"] > 10


@pytest.mark.slow
def test_visits_outlast_a_process_that_is_killed(server, receiver):
    command = [sys.executable, "-c", "from sfumato.clients.edge.command import main; main()"]
    with MjpegCamera(10, [picture(9, 48, 64)]) as camera:
        Path("site.toml").write_text(site(nowhere(), "visits = 'v.jsonl'", camera.url, server))
        with subprocess.Popen([*command, "site.toml"], env=os.environ) as process:
            try:
                eventually(lambda: Path("v.jsonl").exists() and len(report_lines("v.jsonl")) > 5)
            finally:
                process.kill()
    with delivering(receiver.url) as delivery:
        eventually(lambda: not delivery.spool.waiting())
    assert len(receiver.taken) >= len(report_lines("v.jsonl")) and spooled() == []
