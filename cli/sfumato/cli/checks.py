"""The checks of `sfumato doctor`. Each imports what it tests, since that may be what is broken."""

import platform
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module, metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

from sfumato.runtime.backends import BACKENDS

_PACKAGES = {
    "numpy": "numpy",
    "opencv": "cv2",
    "pillow": "PIL.Image",
    "pillow-heif": "pillow_heif",
    "simplejpeg": "simplejpeg",
    "av": "av",
    "grpcio": "grpc",
    "protobuf": "google.protobuf",
}
_RUNTIMES = ("onnxruntime", "onnxruntime-gpu")
_ON_GPU = ("cuda", "tensorrt")
_WORKER_GB = 1.5  # Its networks, its pictures, and as much again for the rest of the machine.
_MOST_THREADS = 4


class Finding(NamedTuple):
    """A "no" is something optional that is absent; a "FAIL" makes the command fail."""

    verdict: Literal["ok", "no", "FAIL"]
    subject: str
    detail: str


class _CheckError(Exception):
    pass


def findings(bundle: str | None, backend: str) -> Iterator[Finding]:
    system = f"Python {platform.python_version()}, {platform.platform()}"
    yield Finding("ok", "sfumato", f"{metadata.version('sfumato')} on {system}")
    for name, module in _PACKAGES.items():
        yield _attempt(name, partial(_version, module))
    yield _attempt("onnxruntime", _one_runtime)
    yield (opened := _attempt("bundle", partial(_bundle, bundle)))
    if opened.verdict != "ok":
        return
    on_gpu = False
    for name in (name for name in BACKENDS if name != "auto"):
        check = partial(_backend, name, bundle)
        yield (found := _attempt(f"back end {name}", check, needed=name in ("cpu", backend)))
        on_gpu |= found.verdict == "ok" and name in _ON_GPU and backend in ("auto", name)
    yield _attempt("video", _video)
    yield _attempt("self-test", partial(_self_test, bundle, backend))
    yield _attempt("serving", partial(_serving, on_gpu), needed=False)


def suggested_flags(cores: int, memory_gb: float | None, gpus: int) -> str:
    """Much of a frame's time is Python's, which one process cannot spread over cores."""
    if gpus:
        return f"start from --devices {','.join(map(str, range(gpus)))}, a worker on each GPU"
    spare = cores - 1 if cores > 4 else cores  # The front process needs one by then.
    workers = min(spare, int(memory_gb // _WORKER_GB) if memory_gb else spare)
    if workers < 2:
        return "the defaults suit this machine"
    threads = min(spare // workers, _MOST_THREADS)
    return (
        f"--workers {workers} --threads {threads} for the most cameras or stills on {cores} cores; "
        "the defaults for the least delay with one camera"
    )


def _serving(on_gpu: bool) -> str:
    from sfumato.benchmarks.speed.machine import hardware

    found = hardware()
    return suggested_flags(found["cores"], found["memory_gb"], len(found["gpus"]) * on_gpu)


def _attempt(subject: str, check: Callable[[], str], *, needed: bool = True) -> Finding:
    try:
        return Finding("ok", subject, check())
    except Exception as error:  # A broken install can raise anything, and the next check must run.
        return Finding("FAIL" if needed else "no", subject, str(error) or type(error).__name__)


def _version(module: str) -> str:
    return import_module(module).__version__


def _one_runtime() -> str:
    found = [f"{n} {d.version}" for n in _RUNTIMES for d in metadata.distributions(name=n)]
    if len(found) > 1:
        raise _CheckError(
            f"{' and '.join(found)} are both installed, and overwrite each other's files. "
            "Uninstall both, then install one"
        )
    import_module("sfumato.runtime.sessions")  # Loads it with telemetry off.
    return found[0] if found else _version("onnxruntime")


def _bundle(source: str | None) -> str:
    from sfumato.runtime.bundle import open_bundle

    bundle = open_bundle(source)
    manifest = bundle.manifest
    checked = f"all {len(manifest.sha256)} checksums match"
    return f"{manifest.name} {manifest.version} in {bundle.folder}; {checked}"


def _backend(name: str, source: str | None) -> str:
    from sfumato.runtime.backends import open_backend
    from sfumato.runtime.bundle import open_bundle

    # Compiling every graph for OpenVINO takes a while. The self-test does that if it is to serve.
    open_backend(name, open_bundle(source), lazy=name == "openvino").close()
    return "starts"


def _video() -> str:
    from fractions import Fraction

    import numpy as np

    from sfumato.media.video import Presentation, VideoWriter, read_video

    orange = np.full((32, 32, 3), (230, 120, 20), np.uint8)
    with TemporaryDirectory() as folder:
        with VideoWriter(path := Path(folder, "check.mp4")) as writer:
            writer.write(orange, Presentation(0, 1, Fraction(1, 25), Fraction(25)))
        (frame,) = read_video(path)
    if not np.allclose(frame.image, orange, atol=8):
        raise _CheckError("a frame came back from H.264 in other colours")
    return "writes and reads H.264"


def _self_test(bundle: str | None, backend: str) -> str:
    import numpy as np

    from sfumato.clients import Client, Options
    from sfumato.media.codec import encode_image
    from sfumato.pipeline.engine import Engine
    from sfumato.pipeline.samples import generated_faces
    from sfumato.server import local_server

    with Engine(bundle, backend) as engine:
        used = engine.info.backend
        (portrait,) = generated_faces(engine, 1)
        with local_server(engine) as server, Client(server.address) as client:
            result = client.protect(encode_image(portrait, "png"), Options(output="frame"))
        protected = [face for face in result.faces if face.status == "protected"]
        if not protected or result.frame is None:
            raise _CheckError(f"a generated face was not protected on {used}")
        after = result.frame.to_array()
        x, y, width, height = protected[0].box
        change = np.abs(after.astype(int) - portrait)[y : y + height, x : x + width].mean()
        if change < 4:
            raise _CheckError(f"a face came back unchanged from {used}")
        if not engine.detect(after):
            raise _CheckError(f"the picture from {used} no longer shows a face")
    return f"a generated face went through gRPC on {used}, and came back as another face"
