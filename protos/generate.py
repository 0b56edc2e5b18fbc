"""Writes the Python stubs beside the contract: `python protos/generate.py`.

Stubs refuse a runtime older than the tools that made them, so the oldest supported tools are
installed under build/ for the purpose. They have wheels for Python 3.11 and 3.12.
"""

import subprocess
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
TOOLS = ("grpcio-tools==1.62.0", "protobuf==4.25.*", "mypy-protobuf==3.6.0", "setuptools<80")


def generate() -> None:
    scripts = ROOT.parent / "build/protoc/bin"
    venv.create(scripts.parent, with_pip=True)
    subprocess.run([scripts / "pip", "install", "--quiet", *TOOLS], check=True)
    command = [f"{scripts}/python", "-m", "grpc_tools.protoc", f"--proto_path={ROOT}"]
    for plugin in ("mypy", "mypy_grpc"):
        command += [f"--plugin={scripts}/protoc-gen-{plugin}", f"--{plugin}_out=quiet:{ROOT}"]
    command += [f"--python_out={ROOT}", f"--grpc_python_out={ROOT}"]
    subprocess.run([*command, ROOT / "sfumato/v1/sfumato.proto"], check=True)


if __name__ == "__main__":
    generate()
