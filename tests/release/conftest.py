import functools

import pytest

from tests.release.trees import unpack


@pytest.fixture(scope="session")
def tree_of(tmp_path_factory):
    """Gives a release's source tree."""
    return functools.cache(lambda commit: unpack(commit, tmp_path_factory.mktemp(commit)))
