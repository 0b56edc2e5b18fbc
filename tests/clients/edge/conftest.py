import shutil
from contextlib import ExitStack

import pytest

from sfumato.benchmarks.edge.site import MediaServer
from sfumato.server import local_server
from tests.server.toys import ToyEngine


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("SFUMATO_KEY", "SFUMATO_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def start_media_server(tmp_path):
    """Takes `MediaServer`'s arguments."""
    if not shutil.which("mediamtx"):
        pytest.skip("this needs mediamtx on the PATH; conda-forge has it")
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(MediaServer(tmp_path, **settings))


@pytest.fixture
def server():
    with local_server(ToyEngine()) as opened:
        yield opened.address
