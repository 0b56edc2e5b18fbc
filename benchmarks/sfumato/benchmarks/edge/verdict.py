"""Judging a run from the files that the agent left, and from its memory."""

import json
import re
from datetime import datetime
from pathlib import Path
from typing import Any

import av
import numpy as np

MAX_MEMORY_MB = 500
MAX_GROWTH = 1.05


def camera_facts(folder: Path, name: str, fps: float) -> dict[str, Any]:
    """A hole is any step between two recorded frames that is long enough to hide a third."""
    lines = map(json.loads, (folder / f"{name}.jsonl").read_text().splitlines())
    kept = [line for line in lines if line["file"]]
    times_s = [datetime.fromisoformat(line["time"]).timestamp() for line in kept]
    holes = np.flatnonzero(np.diff([line["time_s"] for line in kept]) > 1.75 / fps)
    segments, decoded = list((folder / "video").glob(f"{name}-*.mkv")), 0
    for segment in segments:
        with av.open(segment) as container:
            decoded += sum(1 for _ in container.decode(video=0))
    log = (folder / "edge.log").read_text()
    return {
        "frames": len(kept),
        "seconds": round(times_s[-1] - times_s[0], 1) if kept else 0,
        "segments": len(segments),
        "decoded": decoded,
        "holes": [[kept[index]["time"], kept[index + 1]["time"]] for index in holes],
        "logged_gaps": list(map(list, re.findall(rf" {name}: gap .*?from (\S+) to (\S+Z)", log))),
    }


def memory_facts(samples_mb: list[float], peak_mb: float) -> dict[str, float]:
    """The first tenth of the run is warm-up. Both restarts lie between `early` and `late`."""
    _, early, *_, late = np.array_split(samples_mb, 10)
    facts = {"early_mb": np.median(early), "late_mb": np.median(late), "peak_mb": peak_mb}
    return {name: round(float(value), 1) for name, value in facts.items()}


def faults(
    cameras: dict[str, Any], memory: dict[str, float], restarted: str, run_s: float
) -> list[str]:
    found = []
    if memory["peak_mb"] >= MAX_MEMORY_MB:
        found.append(f"memory reached {memory['peak_mb']} MB")
    if memory["late_mb"] > MAX_GROWTH * memory["early_mb"]:
        found.append(f"memory grew from {memory['early_mb']} to {memory['late_mb']} MB")
    for name, facts in cameras.items():
        if facts["seconds"] < run_s - 1:
            found.append(f"{name} recorded only {facts['seconds']} s")
        if facts["decoded"] != facts["frames"]:
            found.append(f"{name}'s segments hold {facts['decoded']} of {facts['frames']} frames")
        if len(facts["holes"]) != (name == restarted):
            found.append(f"{name} has {len(facts['holes'])} gaps")
        if facts["holes"] != facts["logged_gaps"]:
            found.append(f"{name}'s log does not match its gaps")
    return found
