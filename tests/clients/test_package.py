"""The light client, installed as a user would."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.cli.toy_files import clip
from tests.server.rig import rig

ROOT = Path(__file__).parents[2]
FULL, LIGHT = (
    tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    for folder in (ROOT, ROOT / "clients")
)
USE = """
import asyncio, sys
from importlib.util import find_spec
import numpy as np
from sfumato.clients import AccessError, AsyncClient, Client
from sfumato.media.codec import decode_image, encode_image

assert not any(map(find_spec, ("cv2", "onnxruntime", "sfumato.pipeline")))
jpeg, visits = encode_image(np.full((8, 8, 3), 9, np.uint8), "jpeg"), []
with Client(sys.argv[1], token="t") as client:
    assert decode_image(client.protect(jpeg).faces[0].crop.data)[0, 0, 0] == 246
    answers = client.stream([jpeg, b"?"], on_visit=visits.append)
    assert [answer.status for answer in answers] == ["ok", "rejected"]
assert visits[0].crop.to_array()[0, 0, 0] == 9

async def refused():
    async with AsyncClient(sys.argv[1]) as client:
        try:
            await client.protect(jpeg)
        except AccessError as error:
            return str(error)

print(asyncio.run(refused()))
"""


def run(*command, check=True):
    done = subprocess.run(command, capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def pip(tmp_path, monkeypatch):
    """The pip of a new environment, env, in a scratch working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    run(sys.executable, "-m", "venv", "env")
    return lambda *arguments: run("env/bin/pip", *arguments)


def test_the_full_package_has_all_that_the_light_one_needs():
    def names(requirements):
        return {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}

    assert (LIGHT["version"], LIGHT["requires-python"]) == (
        FULL["version"],
        FULL["requires-python"],
    )
    assert LIGHT["scripts"].items() <= FULL["scripts"].items()
    needed = names(LIGHT["dependencies"] + LIGHT["optional-dependencies"]["edge"])
    # grpcio-status brings googleapis-common-protos.
    assert needed - {"googleapis-common-protos"} <= names(FULL["dependencies"])


@pytest.mark.slow
def test_it_is_light_and_works_with_the_newest_libraries(pip):
    pip("install", ROOT / "clients")
    assert sum(path.lstat().st_blocks for path in Path("env").rglob("*")) * 512 < 160e6
    with rig(tokens=("t",)) as toy:
        assert run("env/bin/python", "-c", USE, toy.address) == "this server needs a bearer token\n"
    assert "needs the edge extra" in run("env/bin/sfumato-edge", "site.toml", check=False)


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="grpcio 1.62 has no wheels for this Python")
def test_the_agent_installs_from_git_beside_the_oldest_libraries(pip):
    ignored = shutil.ignore_patterns("node_modules", "__pycache__")
    for folder in ("clients", "media", "protos", "web"):
        shutil.copytree(ROOT / folder, f"repository/{folder}", ignore=ignored)
    for name in ("LICENSE", "NOTICE"):
        shutil.copy(ROOT / name, "repository")
    git = ("git", "-C", "repository", "-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        run(*git, *step)
    url = f"git+file://localhost{Path.cwd()}/repository#subdirectory=clients"
    oldest = [text.replace(">=", "==") for text in LIGHT["dependencies"]]
    pip("install", "--no-compile", *oldest, f"sfumato-client[edge] @ {url}")
    with rig(tokens=("t",)) as toy:
        assert run("env/bin/python", "-c", USE, toy.address) == "this server needs a bearer token\n"
        Path("site.toml").write_text(f"""
            server = {{address = "{toy.address}", token = "t"}}
            agent.http = "127.0.0.1:0"
            camera = [{{name = "a", source = "{clip("a.mkv")}", record = "video"}}]
        """)
        assert "3 frames, 0 dropped" in run("env/bin/sfumato-edge", "site.toml")
    assert list(Path("video").glob("a-*.mkv"))
