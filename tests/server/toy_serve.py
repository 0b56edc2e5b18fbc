"""`sfumato serve` around a toy engine. Tag 66 breaks the back end; tag 67 raises with a secret.

While the file named by TOY_BROKEN exists, it cannot start.
"""

import os
import sys
from dataclasses import replace

from sfumato.runtime.errors import BackendError
from sfumato.server import runner
from sfumato.server.workers import __main__ as worker
from sfumato.server.workers import process
from tests.server.toys import ToyEngine


def open_toy(*_, secret, **__):
    if os.path.exists(os.environ.get("TOY_BROKEN", "")):
        raise BackendError("the card has gone")
    faults = {66: BackendError("an illegal memory access"), 67: KeyError("hush-pixels")}
    engine = ToyEngine(delay_s=0.02, faults=faults)
    answer = engine._answer
    # A reply's stages name the process, its device and its secret.
    stage = f"{os.getpid()} {os.environ.get('CUDA_VISIBLE_DEVICES')} {sum(secret)}"
    if sys.argv[1] == "worker":
        engine._answer = lambda *given: replace(answer(*given), timings_ms={stage: 1})
    return engine


if __name__ == "__main__":
    runner.Engine = open_toy
    process.COMMAND = (sys.executable, "-m", __spec__.name, "worker")
    if sys.argv[1] == "worker":
        worker.main()
    from sfumato.cli.main import main

    main()
