"""`sfumato-edge`, which is also `sfumato edge`."""

import argparse
import logging
import sys
import time
from contextlib import ExitStack
from importlib.util import find_spec
from logging.handlers import WatchedFileHandler
from pathlib import Path

from sfumato.clients.edge.signals import stopped_by_signals
from sfumato.clients.text import counted, printable
from sfumato.media.core_dumps import forbid_core_dumps
from sfumato.media.errors import InputError

_EDGE_EXTRA = ("aiohttp", "av", "prometheus_client", "pydantic", "standardwebhooks")


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a site's cameras through a Sfumato server.")
    parser.add_argument("config", type=Path, metavar="CONFIG.toml")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--check", action="store_true", help="only look for mistakes in the file")
    only("--probe", action="store_true", help="only try the server, the token and each camera")
    arguments = parser.parse_args()
    if not all(map(find_spec, _EDGE_EXTRA)):
        sys.exit("sfumato-edge: this needs the edge extra: run `pip install './clients[edge]'`")
    try:
        sys.exit(0 if run_site(arguments.config, arguments.check, arguments.probe) else 1)
    except (InputError, OSError) as error:
        sys.exit(f"sfumato-edge: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def run_site(config: Path, only_check: bool, only_probe: bool) -> bool:
    """Says whether all went well."""
    from sfumato.clients.edge.agent import LOG, Agent
    from sfumato.clients.edge.config import read_site
    from sfumato.clients.edge.probe import findings

    site = read_site(config)
    if only_check:
        print(f"{config} is sound: {counted(len(site.plans), 'camera')}")
        return True
    forbid_core_dumps()
    if only_probe:
        faults = 0
        for sound, subject, detail in findings(site):
            print(printable(f"{'ok' if sound else 'FAIL':4}  {subject}: {detail}"), flush=True)
            faults += not sound
        print(counted(faults, "fault") if faults else "no faults")
        return not faults
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if site.log:
        site.log.parent.mkdir(parents=True, exist_ok=True)
        handlers.append(WatchedFileHandler(site.log, encoding="utf-8"))
    formatter = logging.Formatter("%(asctime)s.%(msecs)03dZ %(message)s", "%Y-%m-%dT%H:%M:%S")
    formatter.converter = time.gmtime
    LOG.setLevel(logging.INFO)
    with ExitStack() as stack:
        for handler in handlers:
            handler.setFormatter(formatter)
            LOG.addHandler(handler)
            stack.callback(handler.close)
            stack.callback(LOG.removeHandler, handler)
        agent = Agent(site)
        with stopped_by_signals(agent.stop):
            return agent.run()
