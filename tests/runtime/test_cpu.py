"""Threads share out the rows of a batch."""

import threading
from contextlib import closing

import numpy as np
import pytest

from sfumato.runtime.backends.cpu import CpuBackend
from sfumato.runtime.bundle import open_bundle
from sfumato.runtime.errors import ModelError

VIEWS = np.random.default_rng(0).uniform(-1, 1, (7, 3, 96, 96)).astype(np.float32)


@pytest.fixture
def backend():
    with closing(CpuBackend(open_bundle(), threads=3, lazy=True)) as backend:
        yield backend


@pytest.mark.parametrize("rows", [2, 3, 7])
def test_each_row_gets_the_answer_that_it_would_get_alone(backend, rows):
    alone = [backend.run("locator", {"view": view[None]})["reading"][0] for view in VIEWS[:rows]]
    together = backend.run("locator", {"view": VIEWS[:rows]})["reading"]
    np.testing.assert_allclose(together, alone, atol=1e-3)


def test_rows_run_at_once_and_a_fault_on_another_thread_is_raised(backend, monkeypatch):
    run, all_begun, caller = backend._run, threading.Barrier(3, timeout=60), threading.get_ident()

    def spoilt(graph, threads, inputs):
        all_begun.wait()
        return run(graph, threads, inputs if threading.get_ident() == caller else {})

    monkeypatch.setattr(backend, "_run", spoilt)
    with pytest.raises(ModelError, match="the locator failed"):
        backend.run("locator", {"view": VIEWS})
