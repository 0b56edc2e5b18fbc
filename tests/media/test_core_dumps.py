import subprocess
import sys

import pytest

SCRIPT = """
import ctypes, subprocess
from sfumato.media.core_dumps import forbid_core_dumps
forbid_core_dumps()
forbid_core_dumps()
print(ctypes.CDLL(None).prctl(3), flush=True)
subprocess.run(["grep", "core file", "/proc/self/limits"])
subprocess.run(["cat", "/proc/self/coredump_filter"])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="this reads Linux's /proc")
def test_neither_the_process_nor_a_program_that_it_starts_can_dump_its_memory():
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True, text=True)
    dumpable, limits, kinds_of_memory = run.stdout.splitlines()
    assert (dumpable, int(kinds_of_memory, 16)) == ("0", 0)
    assert limits.split()[4:6] in (["1", "1"], ["0", "0"])
