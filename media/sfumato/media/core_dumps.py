"""Keeping a process's memory, which holds real faces, out of core dumps."""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path

_PR_SET_DUMPABLE = 4


def forbid_core_dumps() -> None:
    """Call it at the start of each process that will hold real frames. It cannot be undone.

    On Linux it also keeps out debuggers that lack CAP_SYS_PTRACE. That much ends at an `exec`, but
    the programs that this process starts still leave no memory in a dump.
    """
    if sys.platform == "win32":
        return
    import resource

    # Linux ignores a limit of 0 where dumps are piped to a program, and takes 1 to mean "never".
    limit = 1 if sys.platform == "linux" and resource.getrlimit(resource.RLIMIT_CORE)[1] else 0
    resource.setrlimit(resource.RLIMIT_CORE, (limit, limit))
    if sys.platform == "linux":
        with suppress(OSError):  # a sandbox may lack the file, and after one call it is root's
            Path("/proc/self/coredump_filter").write_text("0")
        if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(0), 0, 0, 0):
            raise OSError(f"cannot turn off core dumps: {os.strerror(ctypes.get_errno())}")
