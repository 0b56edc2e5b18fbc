"""These tests run only under `make gpu-sim`, which provides the libraries."""

import gc
import os
import subprocess
import sys
from collections import Counter

import pytest

SIMULATED = "tests.gpu_sim.standin" in sys.modules
collect_ignore_glob = [] if SIMULATED else ["*"]


@pytest.fixture(autouse=True)
def panel(monkeypatch, tmp_path):
    """The stand-in's counts and switches, which are put back after each test."""
    import tensorrt

    from tests.gpu_sim.standin import library, panel

    # Freeing memory counts as a wait, so what earlier tests left must not be collected in this one.
    gc.collect()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name, value in {"refused": set(), "spoil": None, "calls": Counter()}.items():
        monkeypatch.setattr(tensorrt, name, value)
    for name in ("memory", "devices", "name"):
        monkeypatch.setattr(panel, name, getattr(panel, name))
    yield panel
    fault, panel.fault = panel.fault, 0
    assert not fault and not library.standin_depth()


@pytest.fixture(scope="session")
def engine_cache(tmp_path_factory):
    """Holds the default bundle's engines."""
    folder = str(tmp_path_factory.mktemp("cache"))
    command = [sys.executable, "-m", "sfumato.cli", "export", "--tensorrt", "--batches=all"]
    subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": folder}, check=True)
    return folder


def pytest_unconfigure(config):
    if SIMULATED:
        stats = config.pluginmanager.get_plugin("terminalreporter").stats
        counts = [f"{len(stats[k])} {k}" for k in ("failed", "error", "passed") if k in stats]
        notes = [note for report in stats.get("passed", ()) for _, note in report.user_properties]
        print("gpu-sim, on a stand-in driver:", "; ".join([", ".join(counts), *notes]))
