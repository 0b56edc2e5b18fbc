"""A venv for each peer, since their pins exclude each other and ours."""

import os
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def prepare(peer: str, parent: Path) -> Path:
    """Builds or reuses the peer's venv, and returns its folder of programs."""
    folder, stamp = parent / peer, parent / peer / "installed.txt"
    # With the same ONNX Runtime everywhere, a difference is not one between its releases.
    pins = "".join(
        f"onnxruntime=={d.version}\n" for d in metadata.distributions(name="onnxruntime")
    )
    ours = peer in ("eager", "triton")  # These run this checkout's pipeline.
    wanted = (HERE / f"{peer}.txt").read_text() + pins + f"# {ROOT}\n" * ours
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {peer} in {folder}", flush=True)
        venv.create(folder, with_pip=True, symlinks=True)
        pending = stamp.with_suffix(".pending")
        pending.write_text(wanted)
        install = [str(folder / "bin/python"), "-m", "pip", "install"]
        for what in (["-r", str(pending)], *[["--no-deps", "--editable", str(ROOT)]] * ours):
            subprocess.run([*install, *what], check=True, capture_output=True, text=True)
        pending.replace(stamp)
    return folder / "bin"


def variables(peer: str) -> dict[str, str]:
    # A checkout's modules get the cached bytecode that pip gave the peers'.
    extra = {
        "ORT_DISABLE_TELEMETRY": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "PYTHONDONTWRITEBYTECODE": "",
    }
    if peer == "triton":
        # Its Python back end loads the first libpython that it finds, which must be this one.
        paths = (sysconfig.get_config_var("LIBDIR"), os.environ.get("LD_LIBRARY_PATH"))
        extra["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, paths))
    return {**os.environ, **extra}


if __name__ == "__main__":
    prepare(sys.argv[1], ROOT / "build/peers")
