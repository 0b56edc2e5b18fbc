import os
import shutil
import subprocess
from pathlib import Path

import pytest

from sfumato.pipeline.results import Reason
from tests.cli.toy_files import photo, tag_in
from tests.clients.proxy import Proxy, beyond_loopback
from tests.server.rig import rig
from tests.server.toys import PATIENCE_S, ToyEngine

BUILD = Path(__file__).parents[2] / "examples/go/build.sh"
TOOLS = ("go", "protoc", "protoc-gen-go", "protoc-gen-go-grpc")


pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (
            all(map(shutil.which, TOOLS))
            and Path("/usr/share/gocode/src/google.golang.org/grpc").exists()
        ),
        reason="this needs the Debian packages for Go that docs/clients.md lists",
    ),
]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("go")
    subprocess.run([BUILD, folder], check=True)
    return folder / "protect"


@pytest.fixture
def go(built, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, environment=()):
        return subprocess.run(
            [built, *arguments],
            env=os.environ | {"SFUMATO_TOKEN": "t", "SFUMATO_KEY": "k"} | dict(environment),
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )

    return run


def test_the_go_example_protects_photos_and_carries_on_past_a_bad_one(go):
    Path("bad.png").write_text("hello")
    photos = ["bad.png", photo("small.png", 20), photo("good.png", 10)]
    with rig(ToyEngine(faults={20: Reason.TOO_SMALL}), tokens=("t",)) as toy:
        run = go("-server", toy.address, *photos)
    assert (run.returncode, run.stderr[:21]) == (1, "bad.png: not an image")
    assert run.stdout.splitlines() == [
        "small.png: face 0 is masked: MASK_REASON_TOO_SMALL",
        "good.png: face 0 has quality 0.75: crops/good.png-0.jpg",
    ]
    assert (tag_in("crops/good.png-0.jpg"), toy.engine.last_job.options.key) == (10, b"k")


def test_faces_take_no_proxy_and_leave_loopback_in_clear_only_if_allowed(go):
    with rig() as toy, Proxy(toy.address) as proxy:
        far = "-server", beyond_loopback(toy.address)
        assert "-allow-insecure" in go(*far, photo("a.png", 7)).stderr and toy.engine.tags == []
        for flags in ["-server", toy.address], [*far, "-allow-insecure"]:
            go(*flags, "a.png", environment=proxy.environment)
    assert (toy.engine.tags, proxy.asked) == ([7, 7], [])
