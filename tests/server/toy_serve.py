"""`sfumato serve` around a toy engine.

Tag 66 breaks the back end, 67 raises with a secret, and 68 hangs. While the file named by
TOY_BROKEN exists, it cannot start.
"""

import ctypes
import os
import sys
import threading
from dataclasses import replace

from sfumato.runtime.errors import BackendError
from sfumato.server.scheduling import runner
from sfumato.server.workers import __main__ as worker
from sfumato.server.workers import process
from tests.server.toys import ToyEngine

PR_GET_DUMPABLE = 3


def open_toy(*_, secret, **__):
    if os.path.exists(os.environ.get("TOY_BROKEN", "")):
        raise BackendError("the card has gone")
    faults = {66: BackendError("an illegal memory access"), 67: KeyError("hush-pixels")}
    engine = ToyEngine(delay_s=0.02, faults=faults)
    answer = engine._answer
    engine.on_batch = lambda: 68 in engine.batches[-1] and threading.Event().wait()
    # A reply's stages name the process, its device, its secret and whether it can dump core.
    stage = f"{os.getpid()} {os.environ.get('CUDA_VISIBLE_DEVICES')} {sum(secret)}"
    stage += f" {ctypes.CDLL(None).prctl(PR_GET_DUMPABLE, 0, 0, 0, 0)}"
    engine._answer = lambda *given: replace(answer(*given), timings_ms={stage: 1})
    return engine


if __name__ == "__main__":
    runner.Engine = open_toy
    process.COMMAND = (sys.executable, "-m", __spec__.name, "worker")
    if sys.argv[1] == "worker":
        worker.main()
    from sfumato.cli.main import main

    main()
