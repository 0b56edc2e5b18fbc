import re

import pytest

from sfumato.kernels import compiler
from sfumato.kernels.launch import KernelError
from tests.kernels.host import SOURCES

needs_nvcc = pytest.mark.skipif(not compiler.find_nvcc(), reason="nvcc is not installed")


@needs_nvcc
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("source", SOURCES)
def test_kernels_compile_with_no_spills_or_local_memory(source, architecture):
    code, report = compiler.compile_source(source, architecture)
    kernels = re.findall(r"^KERNEL\((\w+),", (compiler.FOLDER / f"{source}.cu").read_text(), re.M)
    uses = re.findall(
        r"for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill", report
    )
    assert code.startswith(b"\x7fELF") and "warning" not in report
    assert sorted(uses) == sorted((kernel, "0", "0", "0") for kernel in kernels)


def test_a_source_is_compiled_once_for_each_architecture(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(
        compiler, "compile_source", lambda *key: asked.append(key) or (key[1].encode(), "")
    )
    codes = [compiler.cubin("warp", capability) for capability in [(9, 0), (8, 0), (9, 0)]]
    assert codes == [b"sm_90", b"sm_80", b"sm_90"] and len(asked) == 2


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setattr(compiler, "find_nvcc", lambda: None)
    with pytest.raises(KernelError, match="need nvcc"):
        compiler.compile_source("warp", "sm_90")
