import gc
import itertools
import time

import grpc

from sfumato.pipeline import Stream
from sfumato.runtime.errors import ModelError
from sfumato.server.workers.streams import MAX_HELD_FRAMES
from sfumato.v1 import sfumato_pb2 as pb
from sfumato.v1.sfumato_pb2_grpc import SfumatoServiceStub
from tests.server.rig import LIVE, health, hold_engine, refusal, rig, statuses
from tests.server.toys import ToyEngine, eventually, frame, picture, raw, tag_of


def test_each_frame_gets_one_answer_in_order_even_when_unreadable():
    requests = [frame(tag, timestamp_us=-80_000 * tag) for tag in range(30)]
    requests[3].image.encoded = b"not a picture"
    requests[4].ClearField("image")
    with rig(ToyEngine(faults={20: ModelError("detector")})) as toy:
        responses = toy.stream(requests)
    assert [(r.frame_id, r.timestamp_us) for r in responses] == [
        (t, -80_000 * t) for t in range(30)
    ]
    unusual = {3: "REJECTED", 4: "REJECTED", 20: "FAILED"}
    assert statuses(responses) == [unusual.get(tag, "OK") for tag in range(30)]
    for response in responses:
        assert response.HasField("error") == (response.frame_id in unusual)
        assert response.HasField("error") or tag_of(response.result) == response.frame_id
    assert toy.engine.last_job.timestamp_s == -0.08 * 29


def test_options_hold_until_replaced_and_refused_ones_do_not_fall_back(toy):
    responses = toy.stream(
        [
            frame(1, options={"output": pb.OUTPUT_FRAME}, settings={"stream_id": b"door"}),
            frame(2),
            frame(3, options={"strength": 0.5}),
            frame(4),
            frame(5, options={}),
        ]
    )
    assert statuses(responses) == ["OK", "OK", "REJECTED", "REJECTED", "OK"]
    assert [r.result.HasField("frame") for r in responses] == [True, True, False, False, False]
    assert responses[3].error.reason == pb.ERROR_REASON_NOT_ALLOWED
    assert toy.engine.last_job.stream.stream_id == b"door"
    assert not responses[0].HasField("timestamp_us")


def test_an_oversized_frame_leaves_the_stream_open():
    with rig(max_image_bytes=1000) as toy:
        responses = toy.stream([frame(1, image=raw(picture(1, 1000, 1000))), frame(2)])
    assert statuses(responses) == ["REJECTED", "OK"]
    assert responses[0].error.reason == pb.ERROR_REASON_OVER_LIMIT


def test_an_empty_stream_ends_well_and_a_garbled_one_is_refused(toy):
    assert toy.stream([]) == []
    as_bytes = toy.channel.stream_stream("/sfumato.v1.SfumatoService/ProtectStream")
    assert refusal(list, as_bytes(iter([b"\xff\xff"])))[0] == "INVALID_ARGUMENT"
    assert refusal(toy.stream, [frame(1, settings={"delivery": 9})])[0] == "INVALID_ARGUMENT"


def test_a_live_stream_keeps_the_newest_frame_and_counts_each_drop(toy):
    other = hold_engine(toy)
    call = toy.open().send(*(frame(tag, settings=LIVE) for tag in range(1, 101)))
    call.send(frame(101, image=raw(picture(101, 1000, 1000))))
    eventually(lambda: toy.metric("memory_bytes") > 3_000_000)
    toy.engine.running.set()
    responses = call.finish()
    other.finish()
    assert [response.frame_id for response in responses] == list(range(1, 102))
    assert statuses(responses)[-1] == "OK"
    assert statuses(responses).count("DROPPED") == 101 - (len(toy.engine.tags) - 1) >= 99
    assert toy.metric("pictures_total", outcome="superseded") == statuses(responses).count(
        "DROPPED"
    )


def test_a_lossless_stream_is_pushed_back_and_loses_nothing(toy):
    queued = []
    toy.engine.on_batch = lambda: queued.append(toy.metric("queued_pictures"))
    toy.engine.running.clear()
    call = toy.open().send(*map(frame, range(100)))
    eventually(lambda: toy.metric("queued_pictures") + len(toy.engine.tags) == MAX_HELD_FRAMES)
    toy.engine.delay_s = 0.01  # so that reading would run ahead
    toy.engine.running.set()
    assert [tag_of(response.result) for response in call.finish()] == list(range(100))
    assert max(queued) <= MAX_HELD_FRAMES


def test_an_expired_frame_is_answered_and_never_run(toy):
    other = hold_engine(toy)
    call = toy.open().send(frame(1, deadline_ms=1), frame(2, deadline_ms=50_000))
    eventually(lambda: toy.metric("queued_pictures"))
    time.sleep(0.002)  # the deadline
    toy.engine.running.set()
    assert statuses(call.finish()) == ["EXPIRED", "OK"]
    other.finish()
    assert toy.engine.tags == [0, 2]


def test_frames_of_a_cancelled_stream_are_never_run(toy):
    other = hold_engine(toy)
    call = toy.open().send(*map(frame, range(1, 6)))
    eventually(lambda: toy.metric("queued_pictures") == 5)
    call.responses.cancel()
    eventually(lambda: toy.metric("queued_pictures") == 0)
    toy.engine.running.set()
    other.send(frame(9)).finish()
    assert toy.engine.tags == [0, 9]


def test_cancelled_streams_leave_nothing_behind(toy):
    def streams_alive():
        gc.collect()
        return sum(type(thing) is Stream for thing in gc.get_objects())

    before = streams_alive()
    for tag in range(100):
        call = toy.open().send(frame(tag), frame(tag))
        if tag % 2:
            next(call.responses)
        call.responses.cancel()
    toy.protect()
    eventually(lambda: toy.metric("open_calls", kind="streams") == 0)
    eventually(lambda: streams_alive() <= before)
    assert toy.metric("queued_pictures") == 0


def test_streams_share_batches_and_no_answer_is_crossed():
    with rig(batch_target_ms=60_000, batch_wait_ms=60_000, max_batch=10) as toy:
        toy.protect(255)
        for count in (10, 2, 10):
            calls = [call.send(frame(tag)) for tag, call in enumerate(toy.open_streams(count))]
            for tag, call in enumerate(calls):
                (response,) = call.finish()
                assert (tag_of(response.result), response.result.batch_size) == (tag, count)
        assert toy.metric("batch_size_sum") == 1 + 22


def test_one_failing_picture_does_not_fail_its_batch():
    engine = ToyEngine(faults={1: RuntimeError()})
    with rig(engine, batch_target_ms=60_000, batch_wait_ms=60_000) as toy:
        toy.protect(255)
        calls = [call.send(frame(tag)) for tag, call in enumerate(toy.open_streams(3))]
        assert [statuses(call.finish()) for call in calls] == [["OK"], ["FAILED"], ["OK"]]
    assert list(map(len, engine.batches)) == [1, 3, 1, 1, 1]


def test_a_backlog_does_not_hold_up_another_camera():
    with rig(max_batch=1) as toy:
        greedy = hold_engine(toy).send(*map(frame, range(1, 40)))
        eventually(lambda: toy.metric("queued_pictures") == MAX_HELD_FRAMES - 1)
        modest = toy.open().send(frame(200))
        eventually(lambda: toy.metric("queued_pictures") == MAX_HELD_FRAMES)
        toy.engine.running.set()
        modest.finish()
        greedy.finish()
    assert toy.engine.tags.index(200) <= 4


def test_a_client_that_never_reads_is_closed_and_harms_nobody():
    options = {"output": pb.OUTPUT_FRAME, "encoding": pb.ENCODING_RAW}
    big = frame(7, image=raw(picture(7, 480, 640)), options=options)
    own = [("grpc.use_local_subchannel_pool", 1)]
    with (
        rig(stall_timeout_s=1, max_streams=2) as toy,
        grpc.insecure_channel(toy.address, own) as link,
    ):
        stalled = SfumatoServiceStub(link).ProtectStream(itertools.repeat(big))
        eventually(lambda: toy.engine.batches)
        assert statuses(toy.stream(map(frame, range(20)))) == ["OK"] * 20
        eventually(lambda: toy.metric("calls_total", method="ProtectStream", outcome="stalled"))
        assert toy.metric("open_calls", kind="streams") == toy.metric("queued_pictures") == 0
        assert toy.engine.tags.count(7) < 100
        assert refusal(list, stalled)[:2] == ("ABORTED", "STALLED")


def test_health_answers_beside_idle_streams_a_4k_stream_and_a_busy_engine():
    with rig(max_streams=41) as toy:
        toy.engine.running.clear()
        calls = [toy.open() for _ in range(40)]
        calls.append(toy.open().send(*[frame(1, image=raw(picture(1, 2160, 3840)))] * 2))
        eventually(lambda: toy.metric("open_calls", kind="streams") == 41 and toy.engine.batches)
        assert health(toy.channel) == "SERVING"
        assert refusal(toy.stream, [frame(1)])[:2] == ("RESOURCE_EXHAUSTED", "BUSY")
        toy.engine.running.set()
        assert [len(call.finish()) for call in calls] == [0] * 40 + [2]
        assert statuses(toy.stream([frame(1)])) == ["OK"]
