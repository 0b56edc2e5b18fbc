"""The memory budget, and callers that stall."""

import threading

import grpc
import pytest

from sfumato.v1 import sfumato_pb2 as pb
from sfumato.v1.sfumato_pb2_grpc import SfumatoServiceStub
from tests.server.rig import LIVE, refusal, rig, statuses
from tests.server.toys import PATIENCE_S, eventually, file_of, frame, picture, raw, tag_of

MIB = 1 << 20
RAW_FRAME = {"output": pb.OUTPUT_FRAME, "encoding": pb.ENCODING_RAW}
OWN_CONNECTION = [
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.http2.bdp_probe", 0),  # or the window may grow to take a whole reply
]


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
        used = []
        toy.engine.on_batch = lambda: used.append(toy.metric("memory_bytes"))
        toy.engine.delay_s = 0.01
        calls = [toy.open().send(*(megabyte(tag) for tag in range(10))) for _ in range(4)]
        for call in calls:
            assert [tag_of(response.result) for response in call.finish()] == list(range(10))
        assert 3 * MIB < max(used) < 20 * MIB  # Their 32 frames would take more by themselves.
        eventually(lambda: toy.metric("memory_bytes") == 0)


def test_further_stills_get_busy_once_it_is_used_up_and_each_stream_still_gets_a_frame_in():
    with rig(memory_budget_mb=4) as toy:
        toy.engine.running.clear()
        first = toy.stub.Protect.future(pb.ProtectRequest(image=megabyte(1).image))
        eventually(lambda: toy.engine.batches)
        assert refusal(toy.protect, 2)[:2] == ("RESOURCE_EXHAUSTED", "BUSY")
        calls = toy.open().send(frame(3, settings=LIVE)), toy.open().send(frame(4), frame(5))
        eventually(lambda: toy.metric("queued_pictures") == 2)
        toy.engine.running.set()
        first.result()
        assert [statuses(call.finish()) for call in calls] == [["OK"], ["OK", "OK"]]


def test_streams_that_fill_it_do_not_shut_stills_out():
    with rig(memory_budget_mb=4) as toy:
        toy.engine.running.clear()
        calls = [toy.open().send(megabyte(tag)) for tag in range(3)]
        eventually(lambda: toy.metric("queued_pictures") == 2 and toy.engine.batches)
        still = toy.stub.Protect.future(pb.ProtectRequest(image=raw(picture(7))))
        eventually(lambda: toy.metric("queued_pictures") == 3 or still.done())
        toy.engine.running.set()
        assert tag_of(still.result().result) == 7
        assert all(statuses(call.finish()) == ["OK"] for call in calls)


def test_an_idle_stream_holds_nothing(toy):
    idle = toy.open().send(megabyte(1))
    next(idle.responses)
    eventually(lambda: toy.metric("memory_bytes") == 0)
    idle.finish()


def test_a_raw_frame_over_the_limit_is_refused_undecoded_and_an_encoded_one_is_not():
    photo = pb.Image(encoded=file_of(picture(7, 100, 101), "JPEG"))
    with rig(max_image_bytes=30_000) as toy:
        _, reason, message = refusal(toy.protect, photo, **RAW_FRAME)
        assert reason == "OVER_LIMIT" and "30,300" in message and "--max-image-bytes" in message
        frames = frame(7, image=photo, options=RAW_FRAME), frame(1, image=raw(picture(1, 100, 100)))
        assert statuses(toy.stream(frames)) == ["REJECTED", "OK"]
        assert toy.engine.tags == [1]
        assert toy.protect(photo, output=pb.OUTPUT_FRAME, encoding=pb.ENCODING_PNG).frame.encoded


def test_the_default_limit_holds_raw_4k_both_ways(toy):
    with grpc.insecure_channel(toy.address, OWN_CONNECTION) as link:
        request = pb.ProtectRequest(image=raw(picture(1, 2160, 3840)), options=RAW_FRAME)
        assert SfumatoServiceStub(link).Protect(request).result.frame.raw.width == 3840
    assert refusal(toy.protect, raw(picture(1, 3000, 4000)))[1] == "OVER_LIMIT"


def test_a_connection_that_leaves_replies_unread_gets_no_more_calls_until_it_reads_them():
    big = frame(7, image=raw(picture(7, 2000, 2000)), options=RAW_FRAME)
    with (
        rig(stall_timeout_s=0.5, max_image_bytes=12_000_000) as toy,
        grpc.insecure_channel(toy.address, OWN_CONNECTION) as link,
    ):
        stub, small = SfumatoServiceStub(link), pb.ProtectRequest(image=raw(picture(5)))
        call = stub.ProtectStream(iter([big]), timeout=PATIENCE_S)
        eventually(lambda: toy.metric("calls_total", method="ProtectStream", outcome="stalled"))
        eventually(lambda: toy.metric("memory_bytes") == 0)
        assert refusal(stub.Protect, small)[:2] == ("ABORTED", "STALLED")
        assert tag_of(toy.protect(6)) == 6
        assert refusal(list, call)[:2] == ("ABORTED", "STALLED")
        eventually(lambda: stub.Protect.future(small).code() is grpc.StatusCode.OK)


def test_stalled_uploads_time_out_and_free_their_places(stall):
    with rig(max_stills=2, stall_timeout_s=0.3) as toy:
        for call in [stall(toy), stall(toy)]:
            assert refusal(call.result)[:2] == ("ABORTED", "STALLED")
        assert tag_of(toy.protect(1)) == 1


def test_a_stream_that_never_sent_a_frame_gives_way_only_when_its_place_is_needed(stall):
    with rig(max_streams=3, stall_timeout_s=0.3) as toy:
        resting, late, silent = toy.open_streams(3)
        next(resting.send(frame(1)).responses)
        assert refusal(stall(toy).result)[1] == "STALLED"  # so the streams are older than that
        assert statuses([next(late.send(frame(2)).responses)]) == ["OK"]
        assert statuses(toy.stream([frame(3)])) == ["OK"]
        assert refusal(list, silent.responses)[:2] == ("ABORTED", "STALLED")
        assert statuses(resting.send(frame(4)).finish()) == ["OK"]
