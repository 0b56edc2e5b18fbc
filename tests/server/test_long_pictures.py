"""A picture that takes long, such as a crowd, is run in slices between everyone else's."""

import pytest

from sfumato.server import Settings
from sfumato.server.pacing import Pace
from sfumato.server.runner import Run, Unfinished
from sfumato.v1 import sfumato_pb2 as pb
from tests.server.rig import LIVE, hold_engine, rig, statuses
from tests.server.toys import PATIENCE_S, eventually, frame, picture, raw, tag_of


def still(toy, tag):
    return toy.stub.Protect.future(pb.ProtectRequest(image=raw(picture(tag))))


def test_cameras_and_stills_are_served_beside_several_crowds(toy):
    toy.engine.endless = {101, 102, 103}
    crowds = {tag: still(toy, tag) for tag in toy.engine.endless}
    eventually(lambda: toy.engine.endless <= set(toy.engine.tags))
    camera = toy.open()
    for tag in range(5):
        assert tag_of(next(camera.send(frame(tag, settings=LIVE)).responses).result) == tag
        assert tag_of(toy.protect(tag)) == tag
    assert not any(crowd.done() for crowd in crowds.values())
    toy.engine.endless = set()
    assert all(tag_of(crowd.result().result) == tag for tag, crowd in crowds.items())
    camera.finish()


def test_large_frames_never_take_the_time_of_ordinary_batches():
    """Run as a batch, one would keep the engine for all of this patience."""
    with rig(batch_target_ms=1000 * PATIENCE_S) as toy:
        toy.engine.endless = {101}
        large = toy.open().send(frame(101, image=raw(picture(101, 2160, 3840))))
        eventually(lambda: toy.engine.tags)
        small = still(toy, 1)
        try:
            assert tag_of(small.result(PATIENCE_S).result) == 1
        finally:
            toy.engine.endless = set()
        assert statuses(large.finish()) == ["OK"]


def test_a_crowd_gets_its_turns_beside_a_backlog(toy):
    toy.engine.endless, toy.engine.delay_s = {101}, 0.005
    crowd = still(toy, 101)
    eventually(lambda: toy.engine.tags)
    backlog = toy.open().send(*[frame(1)] * 5000)
    next(backlog.responses)
    toy.engine.endless = set()
    crowd.result()
    assert len(toy.engine.tags) < 5000
    backlog.responses.cancel()


def test_a_streams_later_frames_wait_for_its_long_one(toy):
    toy.engine.endless = {101}
    call = toy.open().send(frame(101), frame(1), frame(2))
    eventually(lambda: toy.engine.tags)
    toy.protect(50)
    toy.protect(51)
    assert toy.engine.tags == [101, 50, 51]
    toy.engine.endless = set()
    assert [tag_of(response.result) for response in call.finish()] == [101, 1, 2]


def test_a_frame_that_shared_a_crowds_batch_does_not_wait_for_it():
    with rig(batch_target_ms=50) as toy:
        scheduler = toy.server._service._worker._batcher.scheduler
        first = hold_engine(toy)
        scheduler.capacity, toy.engine.endless = 10, {101}
        toy.server._service._worker._batcher._pace.capacity_after = lambda *_: 10
        crowd, camera = still(toy, 101), toy.open().send(frame(1), frame(2))
        eventually(lambda: len(scheduler._runnable()) == 3)
        toy.engine.running.set()
        assert statuses(camera.finish()) == ["OK", "OK"]
        assert list(map(sorted, toy.engine.abandoned)) == [[1, 2, 101]]
        assert [tag for tag in toy.engine.tags[4:] if tag != 101] == [1, 2]
        toy.engine.endless = set()
        assert tag_of(crowd.result().result) == 101
        first.finish()


def test_a_cancelled_crowd_is_given_up(toy):
    toy.engine.endless = {101}
    crowd = still(toy, 101)
    eventually(lambda: toy.engine.tags)
    crowd.cancel()
    eventually(lambda: toy.engine.abandoned == [[101]] and not toy.metric("memory_bytes"))
    assert tag_of(toy.protect(3)) == 3


@pytest.mark.parametrize(("fixed_ms", "least", "most"), [(1, 25, 32), (6, 32, 32)])
def test_a_gpu_with_a_fixed_cost_for_each_batch_still_batches(fixed_ms, least, most):
    pace, size = Pace(Settings(), on_gpu=True), 1
    for _ in range(200):
        size = min(32, max(1, int(pace.capacity_after(size, size, fixed_ms + 0.1 * size))))
    assert least <= size <= most


def test_a_gpu_has_its_own_defaults_and_given_settings_win():
    assert (Pace(Settings(), False).wait_s, Pace(Settings(), True).wait_s) == (0.002, 0.0005)
    assert Pace(Settings(), True).capacity_after(2, 2, 2) == 4
    assert Pace(Settings(batch_target_ms=40), True).capacity_after(2, 2, 2) == 40


def test_a_run_that_is_no_longer_wanted_stops_at_its_next_pause():
    done = []

    def process(jobs, pause):
        for step in range(3):
            pause()
            done.append(step)
            run.wanted = step < 1
        return []

    run = Run([None])
    assert run.advance(process, 600) is Unfinished.PAUSED and done == [0, 1]
    run.abandon()
