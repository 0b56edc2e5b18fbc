"""ONNX Runtime's real CUDA sessions and bindings, of which only the arithmetic is on the CPU."""

from functools import partial

from sfumato.runtime.sessions import onnxruntime
from tests.gpu_sim import standin

_RealSession = onnxruntime.InferenceSession


class _Binding(onnxruntime.IOBinding):
    def __init__(self, session):
        super().__init__(session)
        self.inputs, self.outputs = {}, {}

    def bind_input(self, name, device_type, device_id, element_type, shape, buffer_ptr):
        super().bind_input(name, device_type, device_id, element_type, shape, buffer_ptr)
        self.inputs[name] = buffer_ptr, shape

    def bind_output(self, name, device_type, device_id, element_type, shape, buffer_ptr):
        super().bind_output(name, device_type, device_id, element_type, shape, buffer_ptr)
        self.outputs[name] = buffer_ptr, shape


class Session(_RealSession):
    def __init__(self, model, options=None, providers=None, **more):
        super().__init__(model, options, providers, **more)
        if cuda := self.get_provider_options().get("CUDAExecutionProvider"):
            standin.require_context()
            self._stream = int(cuda["user_compute_stream"])
            self._arithmetic = _RealSession(model, options, ["CPUExecutionProvider"])

    def end_profiling(self):
        return self._arithmetic.end_profiling()

    def io_binding(self):
        return _Binding(self)

    def run_with_iobinding(self, iobinding, run_options=None):
        if not standin.enqueue(self._stream, partial(self._compute, iobinding)):
            raise RuntimeError("the stream refused the run")

    def _compute(self, bound):
        inputs = {name: standin.floats(*place) for name, place in bound.inputs.items()}
        results = self._arithmetic.run(list(bound.outputs), inputs)
        for place, result in zip(bound.outputs.values(), results, strict=True):
            standin.floats(*place)[:] = result
