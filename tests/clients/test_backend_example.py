import os
import runpy
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sfumato.clients.edge.config import read_site
from sfumato.clients.edge.webhook import WebhookError, message_body, post
from sfumato.media.codec import decode_image
from sfumato.pipeline.geometry import FFHQ_XY, invert, matcher_transform, move_points
from sfumato.server import local_server
from tests.cli.command import sfumato
from tests.clients.edge.sites import SECRET
from tests.media.clips import write_clip
from tests.server.toys import file_of, picture

SCRIPT = Path(__file__).parents[2] / "examples/backend.py"
EXAMPLE = runpy.run_path(str(SCRIPT))


@pytest.fixture
def run(engine, portraits, tmp_path, capsys):
    """Runs the example on a picture, and gives its exit code and what it printed."""
    matcher, photo = engine.bundle.folder / "encoder.onnx", tmp_path / "photo.png"

    def run(action, person, pixels, *flags):
        photo.write_bytes(file_of(pixels))
        places = f"--server={server.address}", f"--matcher={matcher}", f"--gallery={tmp_path}/g.db"
        code = EXAMPLE["main"]([action, person, str(photo), *places, *flags])
        return code, "".join(capsys.readouterr())

    with local_server(engine) as server:
        run.server, run.matcher = server.address, matcher
        yield run


def test_its_box_is_the_matcher_s_view_of_a_crop():
    edges = np.array([[-0.5, -0.5], [111.5, 111.5]])
    box = move_points(edges, invert(matcher_transform(FFHQ_XY))) + 0.5
    assert box.ravel() == pytest.approx(EXAMPLE["ARCFACE_BOX"], abs=0.2)


def test_it_keeps_only_protected_faces_and_exits_by_the_outcome(run, portraits, tmp_path):
    assert run("enrol", "o'hara", portraits[0])[0] == 0
    assert run("verify", "o'hara", portraits[0], "--threshold=-1")[0] == 0
    assert run("verify", "o'hara", portraits[0], "--threshold=1")[0] == 1
    assert run("verify", "c", portraits[0]) == (2, "c is not enrolled\n")
    assert "one clear face" in run("enrol", "c", picture(9))[1]
    with closing(sqlite3.connect(tmp_path / "g.db")) as database:
        ((kept,),) = database.execute("SELECT crop FROM faces")
    assert np.abs(decode_image(kept).astype(int) - portraits[0]).mean() > 15


def test_it_tells_people_apart(run, portraits):
    for person in (0, 1):
        run("enrol", str(person), portraits[person])
    for person in (0, 1):
        printed = [run("verify", str(claim), portraits[person][4:, 6:])[1] for claim in (0, 1)]
        scores = [float(line.split()[-1].rstrip(")")) for line in printed]
        assert scores[person] > scores[1 - person] + 0.1


@pytest.mark.slow
def test_it_receives_the_agents_visits_and_keeps_each_once(run, portraits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for person, name in enumerate(("ada", "bo")):
        run("enrol", name, portraits[person])
    write_clip(Path("in.mkv"), [np.pad(portraits[1], [(32,) * 2] * 2 + [(0, 0)])] * 3)
    flags = f"--matcher={run.matcher}", "--gallery=g.db", "--listen=127.0.0.1:0", "--threshold=0.3"
    with subprocess.Popen(
        [sys.executable, SCRIPT, "receive", *flags],
        env=os.environ | {"SFUMATO_WEBHOOK_SECRET": SECRET},
        stdout=subprocess.PIPE,
        text=True,
    ) as backend:
        try:
            Path("site.toml").write_text(f"""
                server.address = "{run.server}"
                [[camera]]
                name = "door"
                source = "in.mkv"
                webhook = "{backend.stdout.readline().split()[-1]}"
                webhook_secret = "{SECRET}"
            """)
            assert sfumato("edge", "site.toml", "--probe").code == 0
            assert sfumato("edge", "site.toml").code == 0
            webhook = read_site(Path("site.toml")).plans[0].webhook
            unseen = {
                "id": "v",
                "camera": "yard",
                "first_seen": "1",
                "last_seen": "2",
                "crop": None,
            }
            for _ in range(2):
                post(webhook, "msg_1", message_body("visit.ended", 0, unseen))
            forged = message_body("visit.ended", 0, unseen | {"id": "w"})
            with pytest.raises(WebhookError, match="401"):
                post(replace(webhook, secret=SECRET + "more"), "msg_2", forged)
        finally:
            backend.terminate()
        printed = [line.split(" ", 1)[1] for line in backend.stdout.read().splitlines()]
    assert printed == ["door: bo", "yard: someone who was never seen well"]
    with closing(sqlite3.connect("g.db")) as database:
        assert database.execute("SELECT person FROM visits").fetchall() == [("bo",), (None,)]


def test_it_refuses_plain_text_beyond_loopback(monkeypatch, capsys):
    monkeypatch.delattr("grpc.insecure_channel")
    assert EXAMPLE["main"](["enrol", "a", "a.png", "--matcher=m", "--server=faces.invalid:1"]) == 2
    assert "--allow-insecure" in capsys.readouterr().err
