import json
import os
import subprocess
from pathlib import Path

import PIL.Image
import pytest

from tests.clients.proxy import Proxy, beyond_loopback
from tests.server.rig import rig
from tests.server.toys import PATIENCE_S, file_of, picture

FOLDER = Path(__file__).parents[2] / "clients/node"
pytestmark = pytest.mark.skipif(
    not (FOLDER / "node_modules").exists(), reason="run `npm ci` in clients/node"
)


def node(toy, folder, *arguments, token="t", environment=()):
    return subprocess.run(
        ["node", FOLDER / "protect.js", "--server", toy.address, "--out", "out", *arguments],
        cwd=folder,
        env=os.environ | {"SFUMATO_TOKEN": token, "SFUMATO_KEY": "k"} | dict(environment),
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )


@pytest.mark.parametrize("flags", [[], ["--stream"]])
def test_it_protects_files_and_carries_on_past_a_bad_one(tmp_path, flags):
    names = [f"{tag}.png" for tag in range(40)]
    for tag, name in enumerate(names):
        (tmp_path / name).write_bytes(b"text" if tag == 1 else file_of(picture(tag)))
    with rig(tokens=("t",)) as toy:
        run = node(toy, tmp_path, *flags, *names)
    lines = list(map(json.loads, run.stdout.splitlines()))
    assert [line["input"] for line in lines] == names, run.stderr
    assert (run.returncode, run.stderr) == (1, "toy 7 on toy\n")
    assert "not an image" in lines[1]["error"]
    (face,) = lines[39]["faces"]
    assert face["status"] == "FACE_STATUS_PROTECTED"
    assert PIL.Image.open(tmp_path / face["file"]).getpixel((0, 0))[0] == 255 - 39
    job = toy.engine.last_job
    assert (job.options.key, job.options.strength, job.stream is None) == (b"k", 1, not flags)


def test_it_reports_a_wrong_token_and_a_missing_file(tmp_path):
    with rig(tokens=("t",)) as toy:
        refused = node(toy, tmp_path, "a.png", token="other")
        missing = node(toy, tmp_path, "--stream", "a.png")
    assert (refused.returncode, refused.stderr) == (1, "the bearer token is wrong\n")
    assert missing.returncode == 1 and "a.png" in missing.stderr


def test_faces_take_no_proxy_and_leave_loopback_in_clear_only_if_allowed(tmp_path):
    (tmp_path / "a.png").write_bytes(file_of(picture(7)))
    with rig() as toy, Proxy(toy.address) as proxy:
        far = "--server", beyond_loopback(toy.address)
        refused = node(toy, tmp_path, *far, "a.png")
        assert "--allow-insecure" in refused.stderr and toy.engine.tags == []
        for flags in ["--out", "near"], [*far, "--allow-insecure"]:
            node(toy, tmp_path, *flags, "a.png", environment=proxy.environment)
    assert (toy.engine.tags, proxy.asked) == ([7, 7], [])
