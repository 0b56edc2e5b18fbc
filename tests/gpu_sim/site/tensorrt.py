"""`tensorrt` under `make gpu-sim`: the real bindings, but for what needs the real libraries.

The classes below have only what we call, under the real signatures, to which a test holds them.
They compute with ONNX Runtime on the CPU.
"""

import pickle
from collections import Counter

import numpy as np
import onnx
import tensorrt_bindings as real

from sfumato.runtime.sessions import open_session
from tests.gpu_sim import standin
from tests.runtime.doubles.operators import objections

__version__ = real.__version__
calls = Counter()
refused = set()  # The names of calls that report failure.
spoil = None  # Given a model and its outputs, changes the outputs.


def __getattr__(name):
    return getattr(real, name)


def _unless_refused(call, result, failure=False):
    standin.require_context()
    calls[call] += 1
    return failure if call in refused else result


class INetworkDefinition:
    pass


class OnnxParser:
    def __init__(self, network, logger):
        self._network, self._errors = network, []

    def parse(self, model):
        self._errors = objections(onnx.load_from_string(model)) or list(refused & {"parse"})
        self._network._model = model
        return not self._errors

    @property
    def num_errors(self):
        return len(self._errors)

    def get_error(self, index):
        return self._errors[index]


class IOptimizationProfile:
    def __init__(self):
        self._shapes = {}

    def set_shape(self, input, min, opt, max):
        assert min == opt == max and all(type(size) is int for size in opt)
        self._shapes[input] = opt


class ITimingCache:
    def __init__(self, stored):
        self._stored = stored

    def serialize(self):
        return memoryview(self._stored)


class IBuilderConfig:
    builder_optimization_level = 3

    def __init__(self):
        self._profiles = []

    def set_memory_pool_limit(self, pool, pool_size):
        assert isinstance(pool, real.MemoryPoolType) and pool_size > 0

    def add_optimization_profile(self, profile):
        self._profiles.append(profile._shapes)
        return _unless_refused("add_optimization_profile", len(self._profiles) - 1, -1)

    def create_timing_cache(self, serialized_timing_cache):
        return (
            None if serialized_timing_cache.strip(b"t") else ITimingCache(serialized_timing_cache)
        )

    def set_timing_cache(self, cache, ignore_mismatch):
        self._timings = cache
        return _unless_refused("set_timing_cache", True)


class Builder:
    def __init__(self, logger):
        assert isinstance(logger, real.ILogger)
        standin.require_context()

    def create_network(self):
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        calls[f"level {config.builder_optimization_level}"] += 1
        config._timings._stored += b"t"  # One letter for each build.
        plan = b"plan" + pickle.dumps((network._model, config._profiles))
        return _unless_refused("build_serialized_network", memoryview(plan), None)


class Runtime:
    def __init__(self, logger):
        assert isinstance(logger, real.ILogger)
        standin.require_context()

    def deserialize_cuda_engine(self, serialized_engine):
        if not serialized_engine.startswith(b"plan"):
            return None
        engine = ICudaEngine(*pickle.loads(serialized_engine[4:]))
        return _unless_refused("deserialize_cuda_engine", engine, None)


class ICudaEngine:
    def __init__(self, model, profiles):
        self._model, self._profiles = model, profiles
        self._session = open_session(model, 1)

    @property
    def device_memory_size_v2(self):
        return len(self._model)

    def create_execution_context(self, strategy):
        assert strategy == real.ExecutionContextAllocationStrategy.USER_MANAGED
        return _unless_refused("create_execution_context", IExecutionContext(self), None)


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._shapes, self._addresses = engine, {}, {}
        self._profile = engine._profiles[0]  # A new context has the first.
        self._outputs = {output.name: output.shape for output in engine._session.get_outputs()}

    def set_input_shape(self, name, shape):
        self._shapes[name] = shape
        return _unless_refused("set_input_shape", shape == self._profile[name])

    def get_tensor_shape(self, name):
        assert self._profile.keys() <= self._shapes.keys()
        if name in self._profile:
            return list(self._shapes[name])
        given = next(iter(self._shapes.values()))
        return [
            size if isinstance(size, int) else given[axis] // (int(name[3:]) if axis else 1)
            for axis, size in enumerate(self._outputs[name])  # The detector's are map<stride>.
        ]

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return _unless_refused("set_tensor_address", memory % 256 == 0)

    def set_device_memory(self, memory, size):
        assert memory % 256 == 0 and size >= self._engine.device_memory_size_v2
        self._scratch = memory, (size // 4,)

    def execute_async_v3(self, stream_handle):
        return _unless_refused("execute_async_v3", standin.enqueue(stream_handle, self._compute))

    def _tensor(self, name):
        return standin.floats(self._addresses[name], self.get_tensor_shape(name))

    def _compute(self):
        standin.floats(*self._scratch)[:] = (
            np.nan
        )  # Spoils whatever else has been given this memory.
        # Like an optimiser that assumes finite numbers, it loses NaN.
        inputs = {name: np.nan_to_num(self._tensor(name)) for name in self._profile}
        outputs = self._engine._session.run(list(self._outputs), inputs)
        if spoil:
            spoil(self._engine._model, outputs)
        for name, output in zip(self._outputs, outputs, strict=True):
            self._tensor(name)[:] = output
        if profiler := vars(self).get("profiler"):
            assert isinstance(profiler, real.IProfiler)
            for name in self._outputs:
                real.IProfiler.report_layer_time(profiler, name, 0.25)
