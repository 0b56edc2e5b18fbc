"""ONNX Runtime sessions, with telemetry off and threads that do not fight."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

# ONNX Runtime reads this once, as it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import cv2
import onnxruntime

onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(3)  # Its warnings would break up a server's JSON log.

_MOST_THREADS = 4  # The networks are too small to gain from more.


def default_threads(at_once: int = 1) -> int:
    """For each of so many networks that run at the same time."""
    # OpenCV's count respects the affinity mask and a container's quota.
    return min(max(1, cv2.getNumberOfCPUs() // at_once), _MOST_THREADS)


def open_session(
    model: Path | bytes,
    threads: int | None = None,
    providers: Sequence[Any] = ("CPUExecutionProvider",),
    profile_to: Path | None = None,
    keeps_memory: bool = False,
    shares_arena: bool = False,
) -> onnxruntime.InferenceSession:
    """A session that `keeps_memory` holds on to what its largest run needed.

    Others ask malloc in every run, which on a thread tends to mean new pages from the kernel.
    One that `shares_arena` takes its memory from the allocators registered for the process.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or default_threads()
    # Each session has its own pool, and one that spun on after its run would starve the next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_cpu_mem_arena = keeps_memory
    # In an arena a pattern takes more, from a session's second run on, and is no faster.
    options.enable_mem_pattern = not (keeps_memory or shares_arena)
    options.add_session_config_entry("session.use_env_allocators", str(int(shares_arena)))
    options.log_severity_level = 3
    if profile_to:
        options.enable_profiling, options.profile_file_prefix = True, str(profile_to)
    return onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
