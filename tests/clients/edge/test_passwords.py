import subprocess
import sys

import pytest

SCRIPT = """
import os, sys
from sfumato.clients.edge.passwords import hide_from_process_list
from sfumato.media.core_dumps import forbid_core_dumps
forbid_core_dumps()
hide_from_process_list([sys.argv[1], sys.argv[2].removeprefix("--out="), ""])
print(sys.argv[1], flush=True)
os.system(f"cat /proc/{os.getpid()}/cmdline")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="this reads Linux's /proc")
def test_urls_are_wiped_from_the_command_line_that_others_see():
    arguments = ["rtsp://me:hunter2@a/", "--out=srt://b?passphrase=hunter2", "--fps=5"]
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT, *arguments], capture_output=True, check=True
    )
    own, _, listed = run.stdout.decode().partition("\n")
    assert own == arguments[0]
    assert listed.split("\0")[3:-1] == ["x" * 20, "--out=" + "x" * 26, "--fps=5"]
