"""The hardware and versions behind a measurement, and what a process uses."""

import os
import platform
import re
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

import cv2

PACKAGES = (
    *("sfumato", "onnxruntime", "onnxruntime-gpu", "tensorrt", "pycuda", "torch"),
    *("grpcio", "protobuf", "numpy", "opencv-python-headless", "pillow", "av"),
)


def hardware() -> dict[str, Any]:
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
    """The processor time of a process and its children so far. Linux only."""
    stats = [(folder / "stat").read_text().rpartition(")")[2].split() for folder in _family(pid)]
    ticks = sum(int(stat[11]) + int(stat[12]) for stat in stats)
    return ticks / os.sysconf("SC_CLK_TCK") if stats else None


def peak_memory_mb(pid: int | None) -> float | None:
    """The most that a process and each of its children have had resident, summed. Linux only."""
    peaks = filter(None, (_field(folder / "status", "VmHWM") for folder in _family(pid)))
    return round(sum(int(peak_kb.split()[0]) for peak_kb in peaks) * 1024 / 1e6, 1) or None


def _family(pid: int | None) -> list[Path]:
    own = Path(f"/proc/{pid}")
    children = [n for file in own.glob(f"task/{pid}/children") for n in file.read_text().split()]
    return [folder for folder in (own, *(own.with_name(n) for n in children)) if folder.exists()]


def _field(file: Path, name: str) -> str | None:
    match = file.exists() and re.search(rf"^{name}\s*:\s*(.+)", file.read_text(), re.MULTILINE)
    return match[1] if match else None
