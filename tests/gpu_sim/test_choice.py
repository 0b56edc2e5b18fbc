import logging
import sys

import pytest

from sfumato.runtime import backends
from sfumato.runtime.backends import open_backend
from sfumato.runtime.errors import BackendError
from tests.runtime.doubles import machine

BUNDLE = machine.only("styles")


def test_auto_prefers_built_engines_and_says_why_it_passed_them_over(caplog):
    caplog.set_level(logging.INFO)
    assert open_backend("auto", BUNDLE).name == "cuda"
    assert "auto chose the cuda" in caplog.text and "sfumato export --tensorrt" in caplog.text
    machine.build_engines(BUNDLE)
    assert open_backend("auto", BUNDLE).name == "tensorrt"


def test_auto_warns_when_a_gpu_goes_unused(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "pycuda", None)
    assert not open_backend("auto", BUNDLE).on_gpu
    (record,) = caplog.records
    assert record.levelname == "WARNING"
    assert "needs pycuda" in record.message and "needs torch" in record.message


@pytest.mark.parametrize("name", ["cuda", "tensorrt"])
def test_a_back_end_that_was_asked_for_never_falls_back(panel, monkeypatch, name):
    panel.devices = 0
    with pytest.raises(BackendError, match=f"the {name} back end cannot start: .*NO_DEVICE"):
        open_backend(name, BUNDLE)
    monkeypatch.setattr(backends, "has_driver", lambda: False)
    with pytest.raises(BackendError, match="there is no driver"):
        open_backend(name, BUNDLE)
