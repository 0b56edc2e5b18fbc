"""Writes the Python stubs: `python protos/generate.py [FOLDER]`, by default beside the contract."""

import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parent


def generate(out: Path) -> None:
    scripts = Path(sysconfig.get_path("scripts"))
    command = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={ROOT}"]
    for plugin in ("mypy", "mypy_grpc"):
        command += [f"--plugin={scripts}/protoc-gen-{plugin}", f"--{plugin}_out=quiet:{out}"]
    command += [f"--python_out={out}", f"--grpc_python_out={out}"]
    subprocess.run([*command, *sorted(map(str, ROOT.glob("sfumato/v1/*.proto")))], check=True)


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT)
