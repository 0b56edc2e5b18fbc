"""Every Python process under `make gpu-sim` starts with this."""

from types import SimpleNamespace

from sfumato.runtime.sessions import onnxruntime
from tests.gpu_sim.provider import Session
from tests.runtime.doubles.machine import small_buckets

onnxruntime.InferenceSession = Session
# A back end runs every bucket as it starts, which would take the CPU many minutes.
small_buckets(SimpleNamespace(setattr=setattr), ((256, 256), (480, 640)))
