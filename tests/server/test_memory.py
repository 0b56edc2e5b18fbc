"""The memory budget, and callers that stall."""

import itertools
import threading
import time

import grpc
import pytest

from sfumato.server import admission, handlers
from sfumato.v1 import sfumato_pb2 as pb
from sfumato.v1.sfumato_pb2_grpc import SfumatoServiceStub
from tests.server.rig import LIVE, refusal, rig, statuses
from tests.server.toys import eventually, file_of, frame, picture, raw, tag_of

MIB = 1 << 20
RAW_FRAME = {"output": pb.OUTPUT_FRAME, "encoding": pb.ENCODING_RAW}
OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]


def megabyte(tag, **fields):
    return frame(tag, image=raw(picture(tag, 512, 683)), **fields)


@pytest.fixture
def stall():
    """Starts stills whose requests never come."""
    over = threading.Event()

    def start(toy):
        call = toy.channel.stream_unary("/sfumato.v1.SfumatoService/Protect")
        return call.future(iter(over.wait, True))

    yield start
    over.set()


def test_lossless_streams_wait_within_the_budget_and_lose_nothing():
    with rig(memory_budget_mb=32) as toy:
        toy.engine.running.clear()
        calls = [toy.open().send(*(megabyte(tag) for tag in range(10))) for _ in range(4)]
        eventually(lambda: toy.metric("queued_pictures") >= 3)
        time.sleep(0.3)
        assert toy.metric("queued_pictures") <= 7
        assert 4 * MIB < toy.metric("memory_bytes") < 20 * MIB
        toy.engine.running.set()
        for call in calls:
            assert [tag_of(response.result) for response in call.finish()] == list(range(10))
        eventually(lambda: toy.metric("memory_bytes") == 0)


def test_stills_and_live_frames_get_busy_once_it_is_used_up():
    with rig(memory_budget_mb=4) as toy:
        toy.engine.running.clear()
        first = toy.stub.Protect.future(pb.ProtectRequest(image=megabyte(1).image))
        eventually(lambda: toy.engine.batches)
        assert refusal(toy.protect, 2)[:2] == ("RESOURCE_EXHAUSTED", "BUSY")
        camera = toy.open().send(frame(3, settings=LIVE))
        assert next(camera.responses).error.reason == pb.ERROR_REASON_BUSY
        toy.engine.running.set()
        first.result()
        assert statuses(camera.send(frame(4)).finish()) == ["OK"]


def test_an_idle_stream_gives_back_the_room_for_its_next_frame():
    with rig(memory_budget_mb=4) as toy:
        idle = toy.open().send(megabyte(1))
        next(idle.responses)
        assert len(toy.stream([megabyte(2), megabyte(3)])) == 2
        eventually(lambda: toy.metric("memory_bytes") == 0)
        idle.finish()


def test_huge_replies_that_are_never_read_hold_up_no_small_call_and_are_freed(monkeypatch, caplog):
    monkeypatch.setattr(handlers, "_GRACE_S", 0.1)
    caplog.set_level("INFO", "sfumato")
    huge = frame(7, image={"encoded": file_of(picture(7, 3000, 3000), "JPEG")}, options=RAW_FRAME)
    with (
        rig(memory_budget_mb=64, stall_timeout_s=0.5) as toy,
        grpc.insecure_channel(toy.address, OWN_CONNECTION) as link,
    ):
        calls = [SfumatoServiceStub(link).ProtectStream(itertools.repeat(huge)) for _ in range(3)]
        eventually(lambda: toy.engine.batches)
        assert statuses(toy.stream(map(frame, range(20, 30)))) == ["OK"] * 10
        assert tag_of(toy.protect(5)) == 5
        eventually(lambda: "hung_up" in caplog.messages)
        assert {refusal(list, call)[0] for call in calls} == {"UNAVAILABLE"}
        assert toy.engine.tags.count(7) <= 3
        eventually(lambda: toy.metric("memory_bytes") == 0)
        assert tag_of(toy.protect(6)) == 6


def test_a_stream_that_stalls_on_its_first_reply_learns_why():
    big = frame(7, image=raw(picture(7, 2000, 2000)), options=RAW_FRAME)
    with (
        rig(stall_timeout_s=0.3) as toy,
        grpc.insecure_channel(toy.address, OWN_CONNECTION) as link,
    ):
        call = SfumatoServiceStub(link).ProtectStream(iter([big]), timeout=20)
        eventually(lambda: toy.metric("calls_total", method="ProtectStream", outcome="stalled"))
        assert refusal(list, call)[:2] == ("ABORTED", "STALLED")


def test_stalled_uploads_time_out_and_free_their_places(stall):
    with rig(max_stills=2, stall_timeout_s=0.3) as toy:
        for call in [stall(toy), stall(toy)]:
            assert refusal(call.result)[:2] == ("ABORTED", "STALLED")
        assert tag_of(toy.protect(1)) == 1


def test_a_stream_that_never_sent_a_frame_gives_way_only_when_its_place_is_needed():
    with rig(max_streams=2, stall_timeout_s=0.2) as toy:
        resting, silent = toy.open().send(frame(1)), toy.open()
        eventually(lambda: toy.metric("open_calls", kind="streams") == 2)
        time.sleep(0.4)
        assert not silent.responses.done()
        assert statuses(toy.stream([frame(2)])) == ["OK"]
        assert refusal(list, silent.responses)[:2] == ("ABORTED", "STALLED")
        assert statuses(resting.send(frame(3)).finish()) == ["OK", "OK"]


def test_uploads_that_outgrow_the_budget_are_refused_but_for_the_oldest(stall, monkeypatch):
    resident = [0]
    monkeypatch.setattr(admission, "_resident_bytes", lambda: resident[0])
    with rig(memory_budget_mb=10) as toy:
        oldest = stall(toy)
        eventually(lambda: toy.metric("open_calls", kind="stills") == 1)
        newer = stall(toy)
        eventually(lambda: toy.metric("open_calls", kind="stills") == 2)
        resident[0] = 11 * MIB
        assert refusal(newer.result)[1] == "BUSY"
        assert not oldest.done()
        oldest.cancel()
