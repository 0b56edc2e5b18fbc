import subprocess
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


FILL = """
import resource, sys
from pathlib import Path
from sfumato.clients.report import JsonLines

lines = JsonLines(Path(sys.argv[1]), append=sys.argv[2] == "True")
_, most = resource.getrlimit(resource.RLIMIT_FSIZE)
lines.write({"n": 1})
resource.setrlimit(resource.RLIMIT_FSIZE, (14, most))
try:
    lines.write({"n": 2})
except OSError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
lines.write({"n": 3})
"""


@pytest.mark.parametrize("append", [False, True])
def test_a_line_that_does_not_fit_leaves_nothing(tmp_path, append):
    path = tmp_path / "report.jsonl"
    assert str(path) in subprocess.check_output(
        [sys.executable, "-c", FILL, path, str(append)], text=True
    )
    assert path.read_text() == '{"n": 1}\n{"n": 3}\n'
