import runpy
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from sfumato.media.codec import decode_image
from sfumato.pipeline.geometry import FFHQ_XY, invert, matcher_transform, move_points
from sfumato.server import local_server
from tests.server.toys import file_of, picture

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/backend.py"))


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


def test_it_refuses_plain_text_beyond_loopback(monkeypatch, capsys):
    monkeypatch.delattr("grpc.insecure_channel")
    assert EXAMPLE["main"](["enrol", "a", "a.png", "--matcher=m", "--server=faces.invalid:1"]) == 2
    assert "--allow-insecure" in capsys.readouterr().err
