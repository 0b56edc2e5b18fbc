"""A picture that takes long, such as a crowd, is run in slices between everyone else's."""

import pytest

from sfumato.server import Settings
from sfumato.server.scheduling.pacing import Pace
from sfumato.server.scheduling.pausing import Run
from sfumato.v1 import sfumato_pb2 as pb
from tests.server.rig import LIVE, rig, statuses
from tests.server.toys import eventually, frame, picture, raw, tag_of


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


def test_frames_that_shared_a_crowds_batch_do_not_wait_for_it(monkeypatch):
    monkeypatch.setattr(Pace, "capacity_after", lambda *_: 10)
    with rig(max_batch=3, batch_wait_ms=60_000) as toy:
        toy.protect(255)
        toy.engine.endless = {101}
        camera, _awaited = toy.open_streams(2)
        crowd = still(toy, 101)
        assert statuses(camera.send(frame(1), frame(2)).finish()) == ["OK", "OK"]
        assert list(map(sorted, toy.engine.abandoned)) == [[1, 2, 101]]
        assert [batch for batch in toy.engine.batches[2:] if batch != [101]] == [[1], [2]]
        toy.engine.endless = set()
        assert tag_of(crowd.result().result) == 101


def test_a_long_picture_that_fails_in_a_later_turn_fails_alone(toy):
    toy.engine.endless, toy.engine.faults = {101}, {101: RuntimeError()}
    call = toy.open().send(frame(101), frame(1))
    eventually(lambda: toy.engine.tags)
    toy.protect(50)
    toy.engine.endless = set()
    assert statuses(call.finish()) == ["FAILED", "OK"]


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

    run = Run([], [])
    assert run.advance(process, 600) is None and done == [0, 1]
    run.undo()
