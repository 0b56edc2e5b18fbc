import contextlib

import pytest

from sfumato.server import local_server
from tests.server.toys import ToyEngine


@pytest.fixture
def toy(monkeypatch, tmp_path):
    """The toy engine behind `sfumato protect`, in a scratch working folder."""
    monkeypatch.chdir(tmp_path)
    for name in ("SFUMATO_KEY", "SFUMATO_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    engine = ToyEngine()
    monkeypatch.setattr(
        "sfumato.pipeline.files.Engine", lambda *_, **__: contextlib.nullcontext(engine)
    )
    return engine


@pytest.fixture
def served(toy):
    """The flag that names a server around the toy engine."""
    with local_server(toy) as server:
        yield f"--server={server.address}"


@pytest.fixture(params=["in process", "through a server"])
def where(request):
    return [] if request.param == "in process" else [request.getfixturevalue("served")]
