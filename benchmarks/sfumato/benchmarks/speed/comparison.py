"""Two runs, side by side."""

import json
from pathlib import Path

from sfumato.benchmarks.speed.repeats import is_noise
from sfumato.benchmarks.speed.summary import Figures, headline, label
from sfumato.pipeline.errors import InputError

Change = tuple[str, float | None, float | None, bool | None]
"""A figure, its old and new values, and whether the difference is noise, if that can be told."""

_SETTING = (
    *("input", "mode", "output", "effort", "unary", "visits"),
    *("backend", "bundle", "hardware", "versions"),
)


def read_run(path: Path) -> Figures:
    try:
        run = json.loads(path.read_bytes())
        changes(run, run)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a file from `sfumato bench --json`") from error
    return run


def changes(old: Figures, new: Figures) -> dict[str, list[Change]]:
    """For each load that both runs measured."""
    before, after = ({label(point): point for point in run["points"]} for run in (old, new))
    return {load: _compare(before[load], point) for load, point in after.items() if load in before}


def _compare(old: Figures, new: Figures) -> list[Change]:
    before, after, rows = headline(old), headline(new), []
    for name in after | before:
        was, now = before.get(name), after.get(name)
        margins = [point.get("margins", {}).get(name) for point in (old, new)]
        noise = None
        if was is not None and now is not None and None not in margins:
            noise = is_noise(was, margins[0], now, margins[1])
        rows.append((name, was, now, noise))
    return rows


def differences(old: Figures, new: Figures) -> list[str]:
    """What, besides speed, is not the same in the two runs."""
    before, after = _setting(old), _setting(new)
    return [
        f"{name}: {before.get(name)} -> {after.get(name)}"
        for name in before | after
        if before.get(name) != after.get(name)
    ]


def _setting(run: Figures) -> dict[str, object]:
    flat: dict[str, object] = {}
    for name in _SETTING:
        value = run.get(name)
        parts = value.items() if isinstance(value, dict) else [("", value)]
        flat |= {f"{name} {part}".strip(): item for part, item in parts}
    return flat
