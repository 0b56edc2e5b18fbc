"""What others on the machine can learn from a running command."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="this asks Linux about the process")
REPORT_AT_EXIT = """
import atexit, ctypes
from sfumato.cli.main import main
atexit.register(lambda: print(ctypes.CDLL(None).prctl(3), open("/proc/self/cmdline").read()))
main()
"""


@pytest.mark.parametrize(
    "arguments",
    [
        ["protect", "--key", "hunter2", "--proxy=http://ada:hunter2@proxy.invalid:1"],
        ["stream", "srt://camera.invalid:1?passphrase=hunter2", "--key=hunter2"],
        ["rekey", "--new-key=hunter2"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_it_is_not_dumpable_and_its_secrets_are_not_listed(arguments):
    command = [sys.executable, "-c", REPORT_AT_EXIT, *arguments, "--no-such-flag"]
    dumpable, listed = subprocess.run(command, capture_output=True, text=True).stdout.split(" ", 1)
    assert dumpable == "0" and "--no-such-flag" in listed and "hunter2" not in listed
