"""Many cameras in one process, each on threads and a connection of its own."""

import ctypes
import logging
import sys
import threading
import time
from contextlib import ExitStack
from functools import partial

from prometheus_client import start_http_server

from sfumato.clients.edge.config import Site
from sfumato.clients.edge.metrics import registry_of
from sfumato.clients.edge.segments import remove_old
from sfumato.clients.edge.session import Session, Trouble
from sfumato.clients.edge.status import Status
from sfumato.clients.edge.wall.app import serve_wall
from sfumato.clients.text import printable

LOG = logging.getLogger("sfumato.edge")
_TICK_S = 0.1
_DRAIN_S, _EXIT_S, _DELIVERY_S = 10.0, 5.0, 5.0
_LONGEST_TIDY_S = 60.0


class Agent:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._stop = threading.Event()
        self.sessions = [
            Session(plan, site.connection, partial(_note, plan.name)) for plan in site.plans
        ]
        self._statuses = list(map(Status, self.sessions))

    def stop(self) -> None:
        self._stop.set()

    def run(self) -> bool:
        """Runs until it is stopped or every source has ended. Says whether all went well."""
        threads = [
            threading.Thread(target=self._run, args=(s,), daemon=True) for s in self._statuses
        ]
        with ExitStack() as stack:
            self._listen(stack)
            deliveries = [stack.enter_context(s.delivery) for s in self.sessions if s.delivery]
            LOG.info("starting %s", ", ".join(plan.name for plan in self._site.plans))
            for thread in threads:
                thread.start()
            threading.Thread(target=self._tidy, daemon=True).start()
            try:
                self._watch(threads)
                for session in self.sessions:
                    session.stop()
                _join(threads, _DRAIN_S)
            finally:
                self.stop()
                for session in self.sessions:
                    session.abandon()
                _join(threads, _EXIT_S)
            deadline = time.monotonic() + _DELIVERY_S
            for delivery in deliveries:
                delivery.wait(deadline)
        for session in self.sessions:
            _note(session.plan.name, f"stopped; {session.meter.overall()}")
        return not any(status.ended and status.ended.is_fault for status in self._statuses)

    def _run(self, status: Status) -> None:
        try:
            status.session.run()
            status.ended = Trouble("ended", "there are no more frames", is_fault=False)
        except Exception as error:
            # Only our own errors are sure to hold no URL.
            known = type(error).__module__.startswith("sfumato") or isinstance(
                error, FileNotFoundError
            )
            status.ended = Trouble("ended", str(error) if known else type(error).__name__)
            _note(status.session.plan.name, f"ended: {status.ended.cause}")

    def _watch(self, threads: list[threading.Thread]) -> None:
        status_at = time.monotonic() + self._site.status_every_s
        while not self._stop.is_set() and any(thread.is_alive() for thread in threads):
            time.sleep(_TICK_S)
            for status in self._statuses:
                status.sample()
            if time.monotonic() >= status_at:
                status_at += self._site.status_every_s
                for status in self._statuses:
                    _note(status.session.plan.name, status.line())

    def _tidy(self) -> None:
        """Runs apart from the sessions, so that old segments go even while a camera is down."""
        recordings = {plan.name: plan.recording for plan in self._site.plans if plan.recording}
        every_s = min([_LONGEST_TIDY_S, *(each.segment_s / 2 for each in recordings.values())])
        while True:
            for name, recording in recordings.items():
                try:
                    remove_old(name, recording)
                except OSError as error:
                    _note(name, f"cannot remove old segments: {error}")
            _release_memory()
            if self._stop.wait(every_s):
                return

    def _listen(self, stack: ExitStack) -> None:
        registry = registry_of(self._statuses)
        if wall := self._site.wall:
            port = stack.enter_context(serve_wall(wall, self._statuses, registry))
            LOG.info("wall at %s://%s/", "https" if wall.tls else "http", _place(wall.host, port))
        if self._site.metrics:
            host, port = self._site.metrics
            try:
                server, _ = start_http_server(port, host, registry)
            except OSError as error:
                fault = f"metrics: cannot listen on {_place(host, port)}: {error.strerror}"
                raise OSError(fault) from error
            stack.callback(server.server_close)
            stack.callback(server.shutdown)
            LOG.info("metrics at http://%s/metrics", _place(host, server.server_port))


def _place(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _note(camera: str, text: str) -> None:
    LOG.info("%s: %s", camera, printable(text))


def _release_memory() -> None:
    """glibc would keep for good the memory that the frames of an outage took."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _join(threads: list[threading.Thread], patience_s: float) -> None:
    deadline = time.monotonic() + patience_s
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
