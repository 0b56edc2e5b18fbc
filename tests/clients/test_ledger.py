import random

import pytest

from sfumato.clients import Options, ServiceError, StreamOptions
from sfumato.clients.ledger import Ledger, prepare
from sfumato.v1 import sfumato_pb2 as pb


def ok(request, reason=None):
    result = pb.Result(faces=[pb.Face(reason=reason)])
    return pb.ProtectStreamResponse(
        frame_id=request.frame_id, status="FRAME_STATUS_OK", result=result
    )


def connected(count, **delivery):
    ledger = Ledger(Options(key="k"), StreamOptions(**delivery))
    ledger.connect(100)
    for index in range(count):
        ledger.add(prepare(b"x", index))
    return ledger


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_in_any_order_of_events_each_frame_is_answered_once(seed, live):
    pick, window = random.Random(seed), seed % 4 + 1
    ledger = connected(0, live=live, window=window)
    taken, wire, answers, stream_ids, fresh = 0, [], [], set(), True
    for _ in range(20_000):
        event = pick.choices(("add", "send", "reply", "take", "break"), (5, 5, 5, 5, 1))[0]
        if event == "add" and taken == 60:
            ledger.end_input()
        elif event == "add" and ledger.wants_frame:
            ledger.add(prepare(b"x" * (200 if taken % 7 == 3 else 1), taken))
            taken += 1
        elif event == "send" and (request := ledger.take_request()):
            if fresh:
                assert request.options.key == b"k"
                stream_ids.add(request.settings.stream_id)
            wire, fresh = [*wire, request], False
            assert len(wire) <= window + 1
        elif event == "reply" and wire:
            ledger.receive(ok(wire.pop(0)))
        elif event == "take" and (answer := ledger.take_answer()):
            answers.append(answer)
        elif event == "break":
            ledger.disconnect()
            ledger.connect(100)
            wire, fresh = [], True
        if ledger.finished:
            break
    assert [answer.frame_id for answer in answers] == list(range(60))
    assert len(stream_ids) == 1 and b"" not in stream_ids
    for answer in answers:
        expected = "rejected" if answer.frame_id % 7 == 3 else "ok"
        assert answer.status == expected or (live and answer.status == "dropped")


def test_after_a_reconnection_the_tracker_sees_the_last_clear_frame_again():
    ledger = connected(3)
    ledger.receive(ok(ledger.take_request()))
    ledger.receive(ok(ledger.take_request(), pb.MASK_REASON_LOST))
    ledger.take_request()
    ledger.disconnect()
    ledger.connect(100)
    again = list(iter(ledger.take_request, None))
    assert [request.frame_id for request in again] == [0, 2]
    assert [ledger.receive(ok(request)) for request in again] == [False, True]
    assert [answer.frame_id for answer in iter(ledger.take_answer, None)] == [0, 1, 2]


def test_an_answer_out_of_turn_is_never_passed_on():
    ledger = connected(2)
    ledger.take_request()
    with pytest.raises(ServiceError, match="out of turn"):
        ledger.receive(ok(ledger.take_request()))
