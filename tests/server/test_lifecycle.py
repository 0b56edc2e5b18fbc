import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest

from sfumato.runtime.errors import BackendError
from sfumato.server import local_server
from sfumato.server.scheduling import runner
from tests.server.rig import health, refusal, rig, statuses
from tests.server.toys import PATIENCE_S, ToyEngine, eventually, frame


def test_it_is_ready_only_when_warm():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    engine, warming, warm = ToyEngine(), threading.Event(), threading.Event()
    engine.warm_up = lambda: (warming.set(), warm.wait(PATIENCE_S))
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        started = pool.submit(stack.enter_context, local_server(engine, listen=address))
        assert warming.wait(PATIENCE_S)
        with grpc.insecure_channel(address) as channel:
            assert health(channel) == "NOT_SERVING"
            warm.set()
            started.result()
            assert health(channel) == "SERVING"


def test_draining_answers_what_was_accepted_and_refuses_the_rest():
    with rig() as toy, ThreadPoolExecutor(1) as pool:
        toy.engine.running.clear()
        call = toy.open().send(*map(frame, range(3)))
        eventually(lambda: toy.metric("queued_pictures") == 2)
        pool.submit(toy.stop)
        eventually(lambda: health(toy.channel) == "NOT_SERVING")
        assert refusal(toy.protect)[:2] == ("UNAVAILABLE", "UNAVAILABLE")
        toy.engine.running.set()
        responses = []
        assert refusal(responses.extend, call.responses)[0] == "UNAVAILABLE"
        assert statuses(responses) == ["OK"] * 3


def test_a_fatal_fault_turns_health_off_and_runs_nothing_more():
    with rig(ToyEngine(faults={1: BackendError("lost the device")})) as toy:
        assert refusal(toy.protect, 1)[0] == "UNAVAILABLE"
        eventually(lambda: health(toy.channel) == "NOT_SERVING")
        assert refusal(toy.protect, 2)[0] == "UNAVAILABLE"
        assert (toy.engine.tags, toy.metric("ready")) == ([1], 0)


def test_one_thread_opens_runs_and_closes_the_engine(monkeypatch):
    opened = []

    def open_engine(*_, secret, **__):
        opened.append((ToyEngine(), threading.get_ident(), secret))
        return opened[-1][0]

    monkeypatch.setattr(runner, "Engine", open_engine)
    for _ in range(2):
        with local_server():
            pass
    (engine, thread, secret), (_, _, other_secret) = opened
    assert engine.threads == {thread} != {threading.get_ident()}
    assert len(secret) == 32 and secret != other_secret


def test_a_port_in_use_is_an_error(toy):
    with pytest.raises(OSError, match="in use"), local_server(ToyEngine(), listen=toy.address):
        pass


def test_an_engine_that_hangs_fails_its_calls_and_stops_serving():
    with rig(hang_timeout_s=0.3) as toy:
        toy.engine.running.clear()
        call = toy.open().send(frame(1, options={"visits": True}))
        assert refusal(toy.protect, 2)[0] == refusal(list, call.responses)[0] == "UNAVAILABLE"
        eventually(lambda: health(toy.channel) == "NOT_SERVING")


def test_a_picture_that_outlasts_the_hang_timeout_but_advances_is_finished():
    class Slow(ToyEngine):
        def process(self, jobs, pause):
            for _ in range(150):
                time.sleep(0.01)
                pause()
            return super().process(jobs, pause)

    with rig(Slow(), hang_timeout_s=1, batch_target_ms=60_000) as toy:
        assert toy.protect(3).faces
