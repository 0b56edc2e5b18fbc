from concurrent.futures import ThreadPoolExecutor

from sfumato.v1 import sfumato_pb2 as pb
from tests.server.rig import refusal, statuses
from tests.server.toys import frame, picture, raw

VISITS = {"visits": True, "encoding": pb.ENCODING_RAW}


def test_visits_come_with_frames_and_the_open_ones_close_the_call(toy):
    responses = toy.stream([frame(8, options=VISITS), frame(9)])
    assert statuses(responses) == ["OK", "OK", "CLOSING"]
    none, (ended,), (still_open,) = (response.result.visits for response in responses)
    assert not none
    assert ended == pb.Visit(
        track=1,
        first_seen_us=1_767_605_401_200_001,
        last_seen_us=1_767_605_406_900_000,
        frames=171,
        quality=0.5,
        final=True,
        gallery_id="identity",
        crop=raw(picture(9), format=pb.PIXEL_FORMAT_RGB),
    )
    assert still_open.track == 2 and not still_open.HasField("crop")
    assert len(toy.engine.threads) == 1


def test_a_call_that_did_not_ask_gets_one_response_for_each_frame(toy):
    (response,) = toy.stream([frame(9)])
    assert not response.result.visits


def test_a_call_whose_options_were_refused_still_closes(toy):
    responses = toy.stream([frame(9, options={**VISITS, "strength": 0})])
    assert statuses(responses) == ["REJECTED", "CLOSING"]


def test_a_stopping_server_sends_the_open_visits_first(toy):
    call = toy.open().send(frame(1, options=VISITS))
    responses = [next(call.responses)]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(toy.stop)
        assert refusal(responses.extend, call.responses)[0] == "UNAVAILABLE"
    assert statuses(responses) == ["OK", "CLOSING"]
    assert responses[1].result.visits[0].track == 2
