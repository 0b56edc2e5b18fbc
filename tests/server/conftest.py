import pytest

from tests.server.rig import rig


@pytest.fixture
def toy():
    with rig() as running:
        yield running
