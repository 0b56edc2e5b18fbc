"""ONNX Runtime's real sessions and bindings on the CPU, posing as its CUDA provider."""

from sfumato.runtime.sessions import open_session


class CudaSession:
    def __init__(self, driver, model, threads, providers):
        ((self._provider, settings),) = providers
        assert all(isinstance(value, str) for value in settings.values())
        driver.log.append("session")
        self._driver, self._stream = driver, int(settings["user_compute_stream"])
        self._session = open_session(model, threads)
        assert all(
            type(size) is int for given in self._session.get_inputs() for size in given.shape
        )

    def get_providers(self):
        return [self._provider, "CPUExecutionProvider"]

    def io_binding(self):
        return _Binding(self._session.io_binding())

    def run_with_iobinding(self, iobinding, run_options):
        self._driver.enqueue(
            self._stream,
            "run",
            lambda: self._session.run_with_iobinding(iobinding.real, run_options),
        )


class _Binding:
    def __init__(self, real):
        self.real = real

    def bind_input(self, name, device_type, *rest):
        self.real.bind_input(name, {"cuda": "cpu"}[device_type], *rest)

    def bind_output(self, name, device_type, *rest):
        self.real.bind_output(name, {"cuda": "cpu"}[device_type], *rest)
