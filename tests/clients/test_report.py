import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import pytest

from sfumato.clients.report import JsonLines


@pytest.fixture
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("before", ["", "{}"])
def test_writers_that_start_together_lose_no_line_and_add_none(tmp_path, before, eager_switching):
    together = Barrier(8)

    def write(path):
        together.wait()
        with closing(JsonLines(path, append=True)) as lines:
            lines.write({})

    with ThreadPoolExecutor(8) as pool:
        for trial in range(200):
            path = tmp_path / f"{trial}.jsonl"
            if before:
                path.write_text(before)
            list(pool.map(write, [path] * 8))
            assert path.read_text() == "{}\n" * (8 + bool(before))
