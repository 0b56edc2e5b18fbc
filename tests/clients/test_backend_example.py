import runpy
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from sfumato.pipeline.codec import decode_image
from sfumato.pipeline.geometry import FFHQ_XY, invert, matcher_transform, move_points
from sfumato.server import local_server
from tests.server.toys import file_of, picture

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/backend.py"))


def test_its_box_is_the_matcher_s_view_of_a_crop():
    edges = np.array([[-0.5, -0.5], [111.5, 111.5]])
    box = move_points(edges, invert(matcher_transform(FFHQ_XY))) + 0.5
    assert box.ravel() == pytest.approx(EXAMPLE["ARCFACE_BOX"], abs=0.2)


def test_it_enrols_and_verifies_and_keeps_only_protected_faces(engine, portraits, tmp_path, capsys):
    photos = {"a": portraits[0], "a2": portraits[0][4:, 6:], "b": portraits[1], "wall": picture(9)}
    for name, pixels in photos.items():
        (tmp_path / name).write_bytes(file_of(pixels))
    matcher, gallery = engine.bundle.folder / "encoder.onnx", tmp_path / "gallery.db"
    with local_server(engine) as server:

        def run(action, person, photo, *flags):
            places = f"--server={server.address}", f"--matcher={matcher}", f"--gallery={gallery}"
            code = EXAMPLE["main"]([action, person, str(tmp_path / photo), *places, *flags])
            return code, "".join(capsys.readouterr())

        def score(person, photo):
            return float(run("verify", person, photo)[1].split()[-1].rstrip(")"))

        assert run("enrol", "a", "a")[0] == run("enrol", "b'; --", "b")[0] == 0
        same, other = score("a", "a2"), score("b'; --", "a2")
        assert same > other
        between = f"--threshold={(same + other) / 2}"
        assert run("verify", "a", "a2", between)[0] == 0
        assert run("verify", "b'; --", "a2", between)[0] == 1
        assert run("verify", "c", "a") == (2, "c is not enrolled\n")
        assert "one clear face" in run("enrol", "c", "wall")[1]
    with closing(sqlite3.connect(gallery)) as database:
        (kept,) = database.execute("SELECT crop FROM faces WHERE person = 'a'").fetchone()
    assert np.abs(decode_image(kept).astype(int) - portraits[0]).mean() > 15
