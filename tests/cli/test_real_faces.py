"""The commands with the default bundle."""

import json
import re
import shutil
import socket
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from sfumato.benchmarks.speed.scene import crowd_frames
from sfumato.media.codec import decode_image
from tests.cli.command import report_lines, sfumato
from tests.media.clips import write_clip


@pytest.fixture(autouse=True)
def face(tmp_path, monkeypatch, portraits):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SFUMATO_KEY", raising=False)
    Image.fromarray(portraits[0]).save("face.png")


def first_crop(source, out, *arguments):
    ended = sfumato(
        "protect", source, f"--out={out}", "--report=report.jsonl", "--backend=cpu", *arguments
    )
    assert ended.code == 0, ended.text
    return Path(report_lines()[0]["faces"][0]["file"]).read_bytes()


def test_a_key_repeats_looks_by_content_and_no_key_does_not(portraits):
    shutil.copy(write_clip(Path("a.mp4"), [portraits[0]] * 2), "renamed.mp4")
    assert first_crop("a.mp4", 1, "--key=k") == first_crop("renamed.mp4", 2, "--key=k")
    assert first_crop("face.png", 3) != first_crop("face.png", 4)


def test_a_short_key_needs_its_flag_and_the_expected_gallery_is_checked():
    def protect(*flags):
        places = "face.png", "--out=out", "--report=report.jsonl"
        return sfumato("protect", *places, "--mode=pseudonym", "--backend=cpu", *flags)

    assert "--allow-weak-key" in protect("--key=short").text and not Path("out").exists()
    made = protect("--key=short", "--allow-weak-key")
    gallery_id = report_lines()[0]["gallery_id"]
    assert f"Gallery id: {gallery_id}" in made.text and gallery_id.startswith("pseudonym")
    expecting = "--allow-weak-key", f"--gallery-id={gallery_id}"
    assert "1 kept" in protect("--key=short", *expecting).text
    assert "kept" not in protect("--key=short", *expecting, "--smallest-face=40").text
    wrong = protect("--key=typo", *expecting, "--replace")
    assert wrong.code == 1 and gallery_id in wrong.text


def test_every_face_of_a_group_photo_is_protected_or_masked(shared):
    source = shared / "data/scenes/solvay-1927.jpg"
    assert sfumato("protect", source, "--out=out", "--report=report.jsonl").code == 0
    assert len(report_lines()[0]["faces"]) >= 29


@pytest.mark.slow
def test_bench_starts_a_server_of_its_own(monkeypatch):
    monkeypatch.setenv("SFUMATO_TOKEN", "meant for another server")
    quick = ["--duration=0.1", "--warm-up=1", "--backend=cpu"]
    ended = sfumato("bench", "--input=face.png", "--json=run.json", *quick)
    assert ended.code == 0, ended.text
    run = json.loads(Path("run.json").read_text())
    assert (run["backend"], run["protected_frames"]) == ("cpu", run["sent"])
    assert "detect" in run["stages_ms"]


def test_a_crowd_has_as_many_faces_as_were_asked_for(engine, portraits):
    box = engine.detect(portraits[0])[0].box.tolist()
    (frame,) = crowd_frames(Path("face.png"), [box], 5, (640, 480))
    assert len(engine.detect(decode_image(frame))) == 5


def test_the_demo_draws_changed_faces_under_the_originals(portraits, monkeypatch):
    with socket.socket() as refusing_proxy:
        refusing_proxy.bind(("127.0.0.1", 0))
        monkeypatch.setenv("https_proxy", "http://{}:{}".format(*refusing_proxy.getsockname()))
        monkeypatch.setenv("no_proxy", "")
        ended = sfumato("demo", "--out=demo.png", "--backend=cpu")
    assert ended.code == 0, ended.text
    assert str(Path("demo.png").absolute()) in ended.text
    before, after = (row[-256:] for row in np.vsplit(np.asarray(Image.open("demo.png"))[:584], 2))
    scores = np.array(re.findall(r"(\S+) with its original, (\S+) with a", ended.text), float)
    assert len(scores) == 6 and (scores[:, 0] > scores[:, 1] + 0.1).all()
    assert "the bundle's own encoder" in ended.text
    assert (before == np.hstack(portraits)).all()
    assert np.abs(after.astype(int) - before).mean() > 4


def test_the_doctor_passes_a_sound_install():
    ended = sfumato("doctor", "--backend=cpu")
    assert ended.code == 0, ended.text
    assert "ok   self-test" in ended.text and "ok   serving" in ended.text


def test_the_doctor_finds_a_damaged_bundle(engine):
    weights = next(Path(shutil.copytree(engine.bundle.folder, "bundle")).glob("*.safetensors"))
    weights.write_bytes(weights.read_bytes()[:-1])
    ended = sfumato("doctor", "--bundle=bundle")
    assert ended.code == 1
    assert f"{weights.name} is damaged" in ended.text


def test_the_doctor_finds_two_runtimes_and_a_back_end_that_cannot_start(monkeypatch):
    real = metadata.distributions
    both = [SimpleNamespace(version="1.0")]
    monkeypatch.setattr(
        metadata, "distributions", lambda **q: both if "onnxruntime" in str(q) else real(**q)
    )
    monkeypatch.setattr("sfumato.runtime.backends.has_driver", lambda: False)
    ended = sfumato("doctor", "--backend=tensorrt")
    assert ended.code == 1
    assert "FAIL onnxruntime" in ended.text
    assert "FAIL self-test: the tensorrt back end needs" in ended.text
