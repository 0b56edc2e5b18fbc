import shutil

import pytest

from sfumato.benchmarks.edge.site import MediaServer


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("SFUMATO_KEY", "SFUMATO_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def media_server(tmp_path):
    """Only viewer, with the password hunter2@#, may read."""
    if not (shutil.which("mediamtx") and shutil.which("ffmpeg")):
        pytest.skip("this needs mediamtx and ffmpeg on the PATH; conda-forge has both")
    with MediaServer(tmp_path, "hunter2@#") as server:
        yield server
