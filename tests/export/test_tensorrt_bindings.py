"""Holds the double to the real bindings. Our code passes on the double, so its calls exist too."""

import inspect
import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.kernels.host import build_library
from tests.runtime.doubles import tensorrt as double

DESCRIBE = """
import json, sys, tensorrt_bindings as trt
print(json.dumps({
    kind: {name: member.__doc__ for name, member in vars(getattr(trt, kind)).items()}
    | {name: "" for name in dir(getattr(trt, kind)) if name.isupper()}
    for kind in sys.argv[1:]
}))
"""
# What the bindings take from libraries that come only from NVIDIA's own index.
SYMBOLS = (
    *(f"createInfer{kind}_INTERNAL" for kind in ("Builder", "Refitter", "Runtime")),
    *("createNvOnnxParser_INTERNAL", "createNvOnnxParserRefitter_INTERNAL"),
    *("getBuilderPluginRegistry", "getPluginRegistry", "getNvOnnxParserVersion"),
    "initLibNvInferPlugins",
)
KINDS = {
    name: kind
    for name, kind in inspect.getmembers(double, inspect.isclass)
    if kind.__module__ == double.__name__
}


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    if not find_spec("tensorrt_bindings"):
        pytest.skip("tensorrt-cu13-bindings is not installed")
    folder = tmp_path_factory.mktemp("libraries")
    text = "".join(f'extern "C" void* {symbol}() {{ return 0; }}' for symbol in SYMBOLS)
    build_library(text, folder / "empty.so")
    for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        Path(folder, f"lib{name}.so.11").write_bytes((folder / "empty.so").read_bytes())
    search = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    command = [sys.executable, "-c", DESCRIBE, *KINDS]
    return json.loads(
        subprocess.check_output(command, env=os.environ | {"LD_LIBRARY_PATH": search})
    )


def accepts(documentation, name, parameters):
    """Whether some overload starts with these parameters, and has defaults for the rest."""
    for overload in re.findall(rf"{name}\((self.*)\) ->", documentation):
        declared = re.split(r", (?=\w+: )", overload)
        names = [parameter.partition(":")[0] for parameter in declared]
        if names[: len(parameters)] == parameters and all(
            " = " in parameter for parameter in declared[len(parameters) :]
        ):
            return True
    return False


def test_the_doubles_names_and_signatures_are_the_real_ones(real):
    compared = 0
    for kind, definition in KINDS.items():
        for name, member in vars(definition).items():
            # The double makes its own instances of the interfaces, as TensorRT does.
            made_by_us = (
                name == "__init__" and not kind.startswith("I") and inspect.isfunction(member)
            )
            if name.startswith("_") and not made_by_us:
                continue
            assert name in real[kind], f"{kind}.{name}"
            if inspect.isfunction(member):
                parameters = list(inspect.signature(member).parameters)
                assert accepts(real[kind][name], name, parameters), f"{kind}.{name}{parameters}"
                compared += 1
    assert compared > 20


def test_a_wrong_signature_would_be_noticed(real):
    documentation = real["IBuilderConfig"]["set_timing_cache"]
    assert not accepts(documentation, "set_timing_cache", ["self", "cache"])
    assert "execute_async_v2" not in real["IExecutionContext"]
