"""The hardware and versions behind a measurement, and what a process uses."""

import os
import platform
import re
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

import cv2

PACKAGES = (
    *("sfumato", "onnxruntime", "onnxruntime-gpu", "tensorrt", "pycuda", "torch"),
    *("grpcio", "protobuf", "numpy", "opencv-python-headless", "pillow", "av"),
)


def hardware() -> dict[str, object]:
    """What the system does not tell is `None`."""
    cards = Path("/proc/driver/nvidia/gpus").glob("*/information")
    memory_kb = _field(Path("/proc/meminfo"), "MemTotal")
    return {
        "cpu": _field(Path("/proc/cpuinfo"), "model name") or platform.machine(),
        "cores": cv2.getNumberOfCPUs(),
        "memory_gb": memory_kb and round(int(memory_kb.split()[0]) * 1024 / 1e9, 1),
        "gpus": [_field(card, "Model") for card in cards],
        "system": platform.platform(),
    }


def versions(packages: Iterable[str] = PACKAGES) -> dict[str, str]:
    """Of Python and of those packages that are installed."""
    found = {name: d.version for name in packages for d in metadata.distributions(name=name)}
    return {"python": platform.python_version(), **found}


def cpu_s(pid: int | None) -> float | None:
    """The processor time of a process's threads so far. Linux only."""
    stat = Path(f"/proc/{pid}/stat")
    if not stat.exists():
        return None
    user_ticks, system_ticks = stat.read_text().rpartition(")")[2].split()[11:13]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def peak_memory_mb(pid: int | None) -> float | None:
    """The most that a process has had resident since it began. Linux only."""
    peak_kb = _field(Path(f"/proc/{pid}/status"), "VmHWM")
    return round(int(peak_kb.split()[0]) * 1024 / 1e6, 1) if peak_kb else None


def _field(file: Path, name: str) -> str | None:
    match = file.exists() and re.search(rf"^{name}\s*:\s*(.+)", file.read_text(), re.MULTILINE)
    return match[1] if match else None
