"""Two runs, side by side."""

import json
from pathlib import Path

from sfumato.benchmarks.speed.summary import PERCENTILES, Figures, label
from sfumato.pipeline.errors import InputError

Change = tuple[str, float | None, float | None]
_SETTING = ("input", "mode", "output", "backend", "bundle", "hardware", "versions")


def read_run(path: Path) -> Figures:
    try:
        run = json.loads(path.read_bytes())
        changes(run, run)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a file from `sfumato bench --json`") from error
    return run


def changes(old: Figures, new: Figures) -> dict[str, list[Change]]:
    """For each load that both runs measured: (figure, old value, new value)."""
    before, after = ({label(p): _headline(p) for p in run["points"]} for run in (old, new))
    return {
        load: [(name, before[load].get(name), figures.get(name)) for name in figures | before[load]]
        for load, figures in after.items()
        if load in before
    }


def differences(old: Figures, new: Figures) -> list[str]:
    """What, besides speed, is not the same in the two runs."""
    before, after = _setting(old), _setting(new)
    return [
        f"{name}: {before.get(name)} -> {after.get(name)}"
        for name in before | after
        if before.get(name) != after.get(name)
    ]


def _headline(point: Figures) -> dict[str, float | None]:
    return {
        "frames/s": point["frames_per_s"],
        **{f"{mark} ms": point["latency_ms"][mark] for mark in PERCENTILES},
        "dropped": point["dropped"],
        **{f"{stage} mean ms": spread["mean"] for stage, spread in point["stages_ms"].items()},
    }


def _setting(run: Figures) -> dict[str, object]:
    flat: dict[str, object] = {}
    for name in _SETTING:
        value = run.get(name)
        parts = value.items() if isinstance(value, dict) else [("", value)]
        flat |= {f"{name} {part}".strip(): item for part, item in parts}
    return flat
