"""The commands that a user runs, on the first three seconds of a clip."""

import pytest

from tests.runtime import doorway


@pytest.fixture(scope="module")
def clip(request, portraits):
    name, frames = doorway.read_clip(request, portraits, 90)
    return name, frames, doorway.on_the_cpu(frames)


@pytest.mark.parametrize("backend", ["tensorrt", "cuda"])
def test_a_server_protects_a_clip_as_the_cpu_does_and_ends_cleanly(
    backend, clip, engine_cache, tmp_path, record_property
):
    name, frames, reference = clip
    # With no PATH there is no nvcc, and no compiler of any kind.
    answers, output = doorway.served(
        backend, frames, tmp_path, PATH="", XDG_CACHE_HOME=engine_cache
    )
    assert "PyCUDA" not in output and "could not be cleaned up" not in output
    figures = doorway.compare(frames, answers, reference)
    record_property("summary", f"{backend} served {name}: {figures}")
