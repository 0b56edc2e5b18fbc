"""The marked blocks of docs/results.md. All else on that page is written by hand."""

import fcntl
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from sfumato.benchmarks.speed import machine
from sfumato.runtime.backends import has_bfloat16
from sfumato.runtime.bundle import open_bundle
from tools.results.runs import ROOT

PAGE = ROOT / "docs/results.md"
_END = "<!-- end -->"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def stamp() -> str:
    """What is being measured, and on what."""

    def git(*words: str) -> str:
        return subprocess.check_output(["git", *words], cwd=ROOT, text=True).strip()

    changed = git("status", "--porcelain", "--", ".", ":!*.md")
    commit = git("rev-parse", "--short=7", "HEAD") + (" with changes" if changed else "")
    found, bundle = machine.hardware(), open_bundle().manifest.version
    cores = f"{found['cores']} cores of {found['cpu']}"
    return (
        f"Commit {commit}, bundle {bundle}; {cores}, with{'out' * (not has_bfloat16())} bfloat16."
    )


def block(commands: Sequence[str], tables: Sequence[str], stamp: str) -> str:
    shown = "\n".join(["```sh", *commands, "```"])
    return "\n\n".join([*tables, f"<details><summary>{stamp}</summary>", shown, "</details>"])


def write(part: str, content: str, page: Path = PAGE) -> None:
    with page.open("r+", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        before, start, rest = file.read().partition(f"<!-- make results PARTS={part} -->")
        if not start or _END not in rest:
            raise ValueError(f"{page} has no block for {part}")
        file.seek(0)
        file.write(f"{before}{start}\n\n{content}\n\n{rest[rest.index(_END) :]}")
        file.truncate()
