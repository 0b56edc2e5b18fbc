"""`sfumato serve` around a toy engine. Tag 66 breaks the back end; tag 67 raises with a secret."""

from functools import partial

from sfumato.cli.main import main
from sfumato.runtime.errors import BackendError
from sfumato.server import runner
from tests.server.toys import ToyEngine

if __name__ == "__main__":
    faults = {66: BackendError("an illegal memory access"), 67: KeyError("hush-pixels")}
    runner.Engine = partial(ToyEngine, delay_s=0.02, faults=faults)
    main()
