import pytest

from sfumato.cli.checks import suggested_flags


@pytest.mark.parametrize(
    ("cores", "memory_gb", "gpus", "flags"),
    [
        (1, 8, 0, "the defaults suit"),
        (4, 2, 0, "the defaults suit"),
        (2, 8, 0, "--workers 2 --threads 1 "),
        (8, None, 0, "--workers 7 --threads 1 "),
        (16, 8, 0, "--workers 5 --threads 3 "),
        (64, 4, 0, "--workers 2 --threads 4 "),
        (16, 64, 2, "--devices 0,1,"),
    ],
)
def test_workers_are_suggested_within_the_cores_and_the_memory(cores, memory_gb, gpus, flags):
    assert flags in suggested_flags(cores, memory_gb, gpus)
