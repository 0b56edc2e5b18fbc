"""`python -m tests.fuzzing TARGET -max_total_time=120`, after `pip install atheris`."""

import inspect
import sys
import tempfile
from pathlib import Path

import atheris

from tests.fuzzing.targets import TARGETS

if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
    sys.exit(f"name one of: {', '.join(TARGETS)}")
check, seeds, modules = TARGETS[sys.argv.pop(1)]
for name in modules:
    module = sys.modules[f"sfumato.{name}"]
    for owner in (module, *(kind for _, kind in inspect.getmembers(module, inspect.isclass))):
        for member in vars(owner).values():
            function = getattr(member, "__func__", member)
            if inspect.isfunction(function) and function.__module__ == module.__name__:
                atheris.instrument_func(function)
with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as scratch:
    for number, seed in enumerate(seeds):
        Path(corpus, str(number)).write_bytes(seed)
    atheris.Setup([*sys.argv, corpus], lambda data: check(data, Path(scratch)))
    atheris.Fuzz()
