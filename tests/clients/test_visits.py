import asyncio
import threading
from types import SimpleNamespace

from sfumato.clients import AsyncClient, Client, Frame, Image, Options, Visit
from sfumato.clients.visits import Visits
from sfumato.pipeline.results import Reason
from sfumato.server import local_server
from tests.clients.relay import Relay
from tests.server.toys import PATIENCE_S, ToyEngine, picture

# The toy engine ends track 1 at a picture tagged 9, and gives track 2 when the stream ends.
FRAMES = [Frame(picture(tag), timestamp_s=tag) for tag in (8, 9)]


def test_the_servers_visits_come_through_both_clients():
    blocking, awaited = [], []

    async def stream():
        async with AsyncClient(server.address) as client:
            return [a.status async for a in client.stream(FRAMES, on_visit=awaited.append)]

    with local_server(ToyEngine()) as server, Client(server.address) as client:
        assert [a.status for a in client.stream(FRAMES, on_visit=blocking.append)] == ["ok"] * 2
        assert asyncio.run(stream()) == ["ok"] * 2
    assert blocking == awaited
    assert [(v.track, v.frames, v.final, bool(v.crop)) for v in blocking] == [
        (1, 171, True, True),
        (2, 171, True, False),
    ]


def test_a_broken_call_still_ends_its_tracks():
    visits, cut = [], threading.Event()

    def frames():
        yield from (Frame(picture(tag), timestamp_s=tag) for tag in (3, 4))
        assert cut.wait(PATIENCE_S)
        yield FRAMES[1]

    with (
        local_server(ToyEngine()) as server,
        Relay(server.address) as relay,
        Client(relay.address) as client,
    ):
        for answer in client.stream(frames(), Options(encoding="png"), on_visit=visits.append):
            if answer.frame_id == 1:
                relay.cut()
                cut.set()
    assert [(visit.connection, visit.track) for visit in visits] == [(1, 1), (2, 1), (2, 2)]
    lost = visits[0]
    assert (lost.first_seen_s, lost.last_seen_s, lost.frames, lost.final) == (3, 4, 2, True)
    assert (lost.quality, lost.crop.to_array()[0, 0, 0]) == (0.75, 255 - 4)


def test_an_early_crop_is_held_for_a_break_and_only_each_minute_is_told():
    visits, crop = Visits(), Image(data=b"early")
    for time_s in (1, 2, 61, 70, 121):
        visits.see(SimpleNamespace(faces=()), time_s, 1)
        times = {"first_seen_s": 1, "last_seen_s": time_s}
        visits.add(Visit(track=1, connection=1, **times, crop=crop, gallery_id="g"))
    visits.close()
    told = [(visit.last_seen_s, visit.final) for visit in visits.ready]
    assert told == [(61, False), (121, False), (121, True)]
    assert (visits.ready[-1].crop, visits.ready[-1].gallery_id) == (crop, "g")


def masked(**reasons):
    faces = [
        SimpleNamespace(track=int(track[1:]), status="masked", reason=reason)
        for track, reason in reasons.items()
    ]
    return SimpleNamespace(faces=faces, gallery_id="g")


def test_a_break_ends_only_the_tracks_of_people_who_were_lately_there():
    visits = Visits()
    visits.see(masked(t1="too_small"), 0, 1)
    visits.see(masked(t2="uncertain", t3="uncertain", t4="too_turned"), 40, 1)
    visits.see(masked(t2="uncertain", t3="poor_view", t4="uncertain"), 41, 1)
    visits.close()
    assert [(visit.track, visit.frames) for visit in visits.ready] == [(3, 2), (4, 2)]


def test_a_call_that_ends_well_has_no_visit_for_what_the_server_took_for_no_person():
    visits = []
    with (
        local_server(ToyEngine(faults={8: Reason.TOO_SMALL})) as server,
        Client(server.address) as client,
    ):
        list(client.stream(FRAMES[:1], on_visit=visits.append))
    assert [visit.track for visit in visits] == [2]


def test_a_poor_crop_of_a_moment_is_no_visit_unless_the_server_says_so():
    visits, face = Visits(), {"status": "protected", "reason": None, "crop": Image(data=b"a")}
    faces = [SimpleNamespace(track=n, quality=q, **face) for n, q in ((1, 0.2), (2, 0.8))]
    visits.see(SimpleNamespace(faces=faces, gallery_id="g"), 0, 1)
    visits.close(broken=False)
    assert [visit.track for visit in visits.ready] == [2]
