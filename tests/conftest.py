import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party data/ and models/ that some tests read."""
    folder = os.environ.get("SFUMATO_TEST_DATA")
    if not folder:
        pytest.skip("SFUMATO_TEST_DATA does not name a folder of test data")
    return Path(folder)


@pytest.fixture(scope="session")
def engine():
    from sfumato.pipeline.engine import Engine

    with Engine(backend="cpu") as opened:
        yield opened


@pytest.fixture(scope="session")
def fp32_engine():
    from sfumato.pipeline.engine import Engine

    with Engine(backend="cpu", int8=False, lazy=True) as opened:
        yield opened


@pytest.fixture(scope="session")
def portraits(engine):
    from sfumato.pipeline.samples import generated_faces

    return generated_faces(engine, 6)


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The source tree of the first release, from git."""
    from tests.release.trees import unpack

    return unpack("7f02eb7", tmp_path_factory.mktemp("release"))
