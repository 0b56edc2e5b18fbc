import re
import runpy
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
STUBS = ROOT / "protos/sfumato/v1"


def test_the_stubs_are_current(tmp_path):
    runpy.run_path(str(ROOT / "protos/generate.py"))["generate"](tmp_path)
    fresh = {path.name: path.read_text() for path in tmp_path.rglob("*_pb2*")}
    assert fresh == {path.name: path.read_text() for path in STUBS.glob("*_pb2*")}


def test_the_declared_floors_satisfy_the_checks_in_the_stubs():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]

    def floor(name):
        (found,) = filter(None, (re.match(rf"{name}>=([\d.]+)", line) for line in declared))
        return [*map(int, found[1].split(".")), 0][:3]

    def needed(file, pattern):
        return list(map(int, re.search(pattern, (STUBS / file).read_text())[1].split(".")))

    assert floor("grpcio") >= needed("sfumato_pb2_grpc.py", r"GENERATED_VERSION = '([\d.]+)'")
    assert floor("protobuf") >= needed("sfumato_pb2.py", r"Python Version: ([\d.]+)")
