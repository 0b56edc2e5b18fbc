"""`python -m sfumato.benchmarks.edge CLIP --out FOLDER`. Linux only; needs mediamtx on the PATH.

The cameras play CLIP over RTSP. The agent records each and logs its visits, through a real server
whose engine costs nothing. The exit status is 1 if the agent's memory or recordings fall short.
"""

import argparse
import json
import subprocess
import sys
import threading
import time
import urllib.request
from collections import defaultdict
from contextlib import ExitStack, suppress
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageOps
from prometheus_client.parser import text_string_to_metric_families

from sfumato.benchmarks.edge.site import Camera, MediaServer, free_port
from sfumato.benchmarks.edge.stand_in import StandInServer
from sfumato.benchmarks.edge.verdict import camera_facts, faults, memory_facts
from sfumato.benchmarks.speed.machine import cpu_s, hardware, peak_memory_mb
from sfumato.benchmarks.speed.scene import pictures
from sfumato.media.frames import Presentation
from sfumato.media.live import LiveWriter

_SIZE, _FPS, _LOOP_FRAMES = (1280, 720), 5, 50
_OUTAGE_S, _START_S = 5.0, 60.0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--cameras", type=int, default=8)
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()
    folder, run_s = arguments.out.absolute(), 60 * arguments.minutes
    folder.mkdir(parents=True)
    names = [f"camera{number}" for number in range(1, arguments.cameras + 1)]
    facts = _run(folder, _camera_clip(arguments.clip, folder / "loop.mkv"), names, run_s)
    facts["cameras"] = {name: camera_facts(folder, name, _FPS) for name in names}
    facts["faults"] = faults(facts["cameras"], facts["memory"], names[0], run_s)
    (folder / "result.json").write_text(
        text := json.dumps(facts | {"hardware": hardware()}, indent=1)
    )
    print(text)
    return int(bool(facts["faults"]))


def _camera_clip(source: Path, target: Path) -> Path:
    """Every fifth frame, so that things move as they do at a fifth of the usual rate."""
    with LiveWriter(str(target)) as writer:
        for index, picture in enumerate(islice(pictures(source), 0, 5 * _LOOP_FRAMES, 5)):
            shown = Presentation(index, 1, Fraction(1, _FPS), Fraction(_FPS))
            writer.write(np.asarray(ImageOps.fit(picture, _SIZE)), shown)
    return target


def _run(folder: Path, clip: Path, names: list[str], run_s: float) -> dict[str, Any]:
    with ExitStack() as stack:
        media = stack.enter_context(MediaServer(folder))
        server = stack.enter_context(StandInServer())
        cameras = [stack.enter_context(Camera(clip, media.url(name))) for name in names]
        port = free_port()
        (folder / "site.toml").write_text(
            f'server.address = "{server.target}"\n'
            f'agent = {{log = "edge.log", metrics = "127.0.0.1:{port}"}}\n'
            'defaults = {record = "video", segment_s = 60, visits = "visits.jsonl"}\n'
            + "".join(
                f'[[camera]]\nname = "{name}"\nsource = "{media.url(name)}"\n'
                f'report = "{name}.jsonl"\n'
                for name in names
            )
        )
        command = [sys.executable, "-c", "from sfumato.clients.edge.command import main; main()"]
        agent = stack.enter_context(subprocess.Popen([*command, "site.toml"], cwd=folder))
        stack.callback(agent.terminate)
        _await_cameras(port, len(names))
        facts: dict[str, Any] = {}

        def restart_server() -> None:
            stopped_at = time.monotonic()
            server.stop()
            time.sleep(_OUTAGE_S)
            server.start()
            facts["server_away_s"] = round(time.monotonic() - stopped_at, 1)

        def restart_camera() -> None:
            cameras[0].__exit__()
            time.sleep(_OUTAGE_S)
            cameras[0].__enter__()

        for share, restart in (0.3, restart_server), (0.6, restart_camera):
            (timer := threading.Timer(share * run_s, restart)).start()
            stack.callback(timer.join)
            stack.callback(timer.cancel)
        started_at, started_cpu_s, samples = time.monotonic(), cpu_s(agent.pid) or 0, []
        while time.monotonic() < started_at + run_s:
            samples.append(_scrape(port))
            time.sleep(1)
        memory_mb = [sample["process_resident_memory_bytes"][0] / 1e6 for sample in samples]
        held_s = [max(sample["sfumato_edge_buffer_seconds"]) for sample in samples]
        (folder / "samples.json").write_text(json.dumps({"memory_mb": memory_mb, "held_s": held_s}))
        return facts | {
            "memory": memory_facts(memory_mb, peak_memory_mb(agent.pid) or max(memory_mb)),
            "agent_cores": round(((cpu_s(agent.pid) or 0) - started_cpu_s) / run_s, 2),
            "most_held_s": round(max(held_s), 1),
            "seconds_behind": sum(held > 0.5 for held in held_s),
        }


def _scrape(port: int) -> dict[str, list[float]]:
    values = defaultdict(list)
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page:
        for family in text_string_to_metric_families(page.read().decode()):
            for sample in family.samples:
                values[sample.name].append(sample.value)
    return values


def _await_cameras(port: int, count: int) -> None:
    deadline = time.monotonic() + _START_S
    while time.monotonic() < deadline:
        with suppress(OSError):
            if sum(_scrape(port)["sfumato_edge_server_up"]) == count:
                return
        time.sleep(0.2)
    raise OSError("the agent did not start every camera; see edge.log")


if __name__ == "__main__":
    sys.exit(main())
