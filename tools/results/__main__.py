"""python -m tools.results --data FOLDER --models FOLDER [PART ...]"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2

from tools.results import page, quality, speed
from tools.results.runs import ROOT, Runs

PARTS = quality.PARTS | speed.PARTS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; default: all")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=cv2.getNumberOfCPUs(), help="untimed at once")
    given = parser.parse_args()
    if unknown := set(given.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    for folder in (given.data, given.models):
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder: see docs/results.md")

    def measure(part: str) -> bool:
        runs, stamp = Runs(given.data, given.models, ROOT / "build/results" / part), page.stamp()
        try:
            tables = list(PARTS[part](runs))
        except subprocess.CalledProcessError as error:
            print(f"{part} failed, and keeps its figures:\n{error.stderr[-2000:]}", file=sys.stderr)
            return False
        page.write(part, page.block(runs.commands, tables, stamp))
        print(f"wrote {part}", flush=True)
        return True

    parts = given.parts or list(PARTS)
    with ThreadPoolExecutor(given.jobs) as pool:
        done = list(pool.map(measure, [part for part in parts if part in quality.PARTS]))
    done += [measure(part) for part in parts if part in speed.PARTS]  # Each has the machine alone.
    sys.exit(not all(done))


if __name__ == "__main__":
    main()
