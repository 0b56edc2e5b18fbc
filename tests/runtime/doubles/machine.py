"""Puts the doubles in place."""

import sys
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

from sfumato.runtime.bundle import open_bundle
from sfumato.runtime.gpu import buckets
from sfumato.runtime.sessions import onnxruntime
from tests.runtime.doubles import tensorrt
from tests.runtime.doubles.provider import CudaSession
from tests.runtime.doubles.pycuda import Driver


def small_buckets(patch, canvases=((256, 256),)):
    patch.setattr(buckets, "BATCHES", (1, 4))
    patch.setattr(buckets, "CANVASES", canvases)
    patch.setattr(buckets, "_MOST_PIXELS", 4 * 256 * 256)


def only(*graphs):
    """The default bundle, cut down to some graphs."""
    bundle = open_bundle()
    kept = {name: bundle.manifest.graphs[name] for name in graphs}
    return replace(bundle, manifest=bundle.manifest.model_copy(update={"graphs": kept}))


def install(patch, cache):
    """A machine with a GPU, pycuda, TensorRT and onnxruntime-gpu. Returns its driver."""
    driver = Driver()
    patch.setenv("XDG_CACHE_HOME", str(cache))
    pycuda = SimpleNamespace(driver=driver, __spec__=ModuleSpec("pycuda", None))
    patch.setitem(sys.modules, "pycuda", pycuda)
    patch.setitem(sys.modules, "tensorrt", tensorrt)
    for name, value in {"driver": driver, "refused": set(), "spoil": None}.items():
        patch.setattr(tensorrt, name, value)
    device = import_module("sfumato.runtime.gpu.pycuda_device")
    patch.setattr(device, "driver", driver)
    patch.setattr(device, "cubin", lambda source, capability: source.encode())
    patch.setattr(device, "STAGING_BYTES", 2**20)
    patch.setattr("sfumato.runtime.backends.has_driver", lambda: True)
    patch.setattr("sfumato.runtime.backends.cuda.open_session", partial(CudaSession, driver))
    patch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    patch.setattr(onnxruntime, "preload_dlls", lambda: None)
    small_buckets(patch)
    return driver


def build_engines(bundle):
    told = []
    return import_module("sfumato.export.engines").build_engines(bundle, told.append), told


def open_pixels():
    from sfumato.runtime.backends.gpu import GpuPixels
    from sfumato.runtime.gpu.pycuda_device import PycudaDevice

    return GpuPixels(PycudaDevice())


def failures(comparisons):
    comparisons = list(comparisons)
    assert comparisons
    return [comparison for comparison in comparisons if not comparison.passed]
