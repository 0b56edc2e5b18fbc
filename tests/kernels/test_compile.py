import re

import pytest

from sfumato.kernels import compiler
from sfumato.kernels.launch import KernelError
from tests.kernels.host import SOURCES


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("source", SOURCES)
def test_kernels_compile_with_no_spills_or_local_memory(source, architecture):
    code, report = compiler.compile_source(source, architecture)
    kernels = re.findall(r"^KERNEL\((\w+),", (compiler.FOLDER / f"{source}.cu").read_text(), re.M)
    uses = re.findall(
        r"for (\w+)\D+(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill", report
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


def test_a_cache_that_cannot_be_written_does_not_stop_a_start(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert compiler.cubin("warp", (7, 5)).startswith(b"\x7fELF")


def test_a_card_that_the_compiler_does_not_know_is_named():
    with pytest.raises(KernelError, match=r"warp\.cu for sm_61: .*invalid"):
        compiler.compile_source("warp", "sm_61")
