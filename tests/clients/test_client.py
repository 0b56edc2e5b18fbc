"""Each test runs through the blocking client and through the asyncio one."""

import asyncio
import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sfumato.clients import (
    AsyncClient,
    Client,
    Frame,
    Options,
    RequestError,
    Retry,
    StreamOptions,
    UnavailableError,
)
from tests.clients.relay import Relay
from tests.server.process import serving
from tests.server.rig import hold_engine, rig
from tests.server.toys import PATIENCE_S, eventually, file_of, picture, tag_of

QUICK = Retry(first_delay_s=0.01, max_delay_s=0.05)


class Blocking:
    """Makes an AsyncClient look like a Client. Its source is read on a thread."""

    def __init__(self, *arguments, **options):
        async def create():
            return AsyncClient(*arguments, **options)

        self._runner = asyncio.Runner()
        self._client = self._runner.run(create())

    def __getattr__(self, name):
        return lambda *a, **k: self._runner.run(getattr(self._client, name)(*a, **k))

    def stream(self, frames, *arguments):
        async def source(iterator):
            while (item := await asyncio.to_thread(next, iterator, None)) is not None:
                yield item

        async def wait(awaitable):
            return await awaitable

        plain = isinstance(frames, list)
        answers = self._client.stream(frames if plain else source(iter(frames)), *arguments)
        try:
            while answer := self._runner.run(wait(anext(answers, None))):
                yield answer
        finally:
            self._runner.run(wait(answers.aclose()))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
        self._runner.close()


@pytest.fixture(params=[Client, Blocking], ids=["blocking", "asyncio"])
def connect(request):
    return request.param


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), "--max-image-bytes=10000") as server:
        yield server.ready()["listen"]


@pytest.fixture
def relay(address):
    with Relay(address) as running:
        yield running


def pictures(count):
    return [picture(tag) for tag in range(count)]


def test_importing_it_loads_no_networks():
    code = "import sys; from sfumato.clients import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "sfumato.clients.aio" in loaded
    heavy = ("torch", "onnx", "sfumato.pipeline", "sfumato.runtime")
    assert not [name for name in loaded if name.startswith(heavy)]


def test_stills_and_info(connect, address, tmp_path):
    path = tmp_path / "fotó.png"
    path.write_bytes(file_of(picture(3)))
    with connect(address) as client:
        for image in (path, str(path), path.read_bytes(), picture(3, 8, 16)[:, ::2]):
            assert tag_of(client.protect(image)) == 3
        result = client.protect(picture(5, 4, 6), Options(output="frame", encoding="raw"))
        assert np.array_equal(result.frame.to_array(), picture(250, 4, 6))
        (face,) = client.protect(picture(5), landmarks_xy=np.ones((1, 5, 2))).faces
        assert (face.box, face.status, face.reason) == ((1, 2, 3, 4), "protected", None)
        assert face.crop.to_array().shape == (256, 256, 3)
        info = client.info()
        assert (info.modes, info.max_image_bytes) == (("identity", "gender", "both"), 10_000)


def test_bad_input_is_a_request_error(connect, address, tmp_path):
    with (huge := tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(6 << 30)
    with connect(address) as client:
        for image, options, words in (
            (b"text", None, "not an image"),
            (huge, None, "huge.jpg: the file has 6,442,450,944 bytes"),
            (np.zeros((4, 4, 3)), None, "uint8"),
            (picture(1, 100, 100), None, "limit"),
            (picture(1), Options(mode="blur"), "identity, gender, both"),
            (picture(1), Options(rotation=-90), "rotation"),
        ):
            with pytest.raises(RequestError, match=words):
                client.protect(image, options)


def test_every_frame_is_answered_in_order_whoever_refuses_it(connect, address):
    frames = [
        Frame(picture(1), frame_id=70, timestamp_s=1 / 3),
        b"text",
        np.zeros(3),
        picture(1, 5000, 5000),
        picture(2),
    ]
    with connect(address) as client:
        answers = list(client.stream(frames))
        assert list(client.stream([])) == []
        assert [answer.status for answer in client.stream(frames[2:4])] == ["rejected"] * 2
    assert [answer.frame_id for answer in answers] == [70, 1, 2, 3, 4]
    assert [answer.status for answer in answers] == ["ok", *["rejected"] * 3, "ok"]
    assert (answers[0].timestamp_s, answers[3].error.reason) == (1 / 3, "over_limit")
    assert (tag_of(answers[4].result), answers[4].connection) == (2, 1)


def test_a_lossless_source_is_held_to_the_window(connect, address):
    answers, ahead = [], []

    def source():
        for tag in range(60):
            ahead.append(tag - len(answers))
            yield picture(tag)

    with connect(address) as client:
        for answer in client.stream(source(), None, StreamOptions(window=3)):
            answers.append(answer)
    assert len(answers) == 60 and max(ahead) <= 3


def test_a_live_source_is_never_held_and_ends_on_its_newest_frame(connect, address):
    with connect(address) as client:
        answers = list(client.stream(pictures(60), None, StreamOptions(live=True)))
    assert [answer.frame_id for answer in answers] == list(range(60))
    assert {answer.status for answer in answers} == {"ok", "dropped"}
    assert tag_of(answers[-1].result) == 59


def test_a_frame_past_its_deadline_expires(connect):
    done = threading.Event()

    def release_once_overdue():
        eventually(lambda: done.is_set() or toy.metric("queued_pictures"))
        done.wait(0.6)
        toy.engine.running.set()

    with rig() as toy, connect(toy.address) as client, ThreadPoolExecutor(1) as pool:
        other = hold_engine(toy)
        pool.submit(release_once_overdue)
        answers = list(client.stream([picture(5)], None, StreamOptions(deadline_s=0.5)))
        done.set()
        other.finish()
    assert [answer.status for answer in answers] == ["expired"]
    assert 5 not in toy.engine.tags


def test_a_failing_source_is_raised_after_its_frames_are_answered(connect, address):
    def source():
        yield from pictures(3)
        raise OSError("the camera fell off")

    answers = []
    with connect(address) as client, pytest.raises(OSError, match="fell off"):
        answers.extend(client.stream(source()))
    assert [answer.status for answer in answers] == ["ok"] * 3


@pytest.mark.parametrize("fault", ["cut", "silence"])
def test_a_lossless_stream_loses_nothing_across_reconnections(connect, relay, fault):
    answers = []
    with connect(relay.address, retry=QUICK, timeout_s=1 if fault == "silence" else 60) as client:
        for answer in client.stream(pictures(30), Options(encoding="png")):
            answers.append(answer)
            if answer.frame_id == 10:
                getattr(relay, fault)()
                if fault == "silence":
                    threading.Timer(1.5, relay.cut).start()
    assert [tag_of(answer.result) for answer in answers] == list(range(30))
    assert answers[-1].connection > 1
    assert answers[-1].result.faces[0].crop.data.startswith(b"\x89PNG")


def test_a_live_stream_drops_frames_during_an_outage_and_carries_on(connect, relay):
    done, taken = threading.Event(), itertools.count()

    def camera():
        while not done.wait(0.01):
            yield picture(next(taken) % 60)

    answers = []
    with connect(relay.address, retry=QUICK) as client:
        for answer in client.stream(camera(), None, StreamOptions(live=True)):
            answers.append(answer)
            if answer.status == "ok" and answer.connection > 1:
                done.set()
            elif answer.status == "ok" and relay.accepting:
                relay.accepting, cut_at = False, len(answers)
                relay.cut()
            elif not relay.accepting and len(answers) > cut_at + 20:
                relay.accepting = True
    assert [answer.frame_id for answer in answers] == list(range(next(taken)))
    assert all(tag_of(a.result) == a.frame_id % 60 for a in answers if a.status != "dropped")


def test_giving_up_answers_what_is_left_and_raises(connect, relay):
    answers = []
    client = connect(relay.address, retry=Retry(first_delay_s=0.01, give_up_s=0.2))
    with client, pytest.raises(UnavailableError):
        for answer in client.stream(pictures(60)):
            answers.append(answer)
            relay.accepting = False
            relay.cut()
    assert [answer.frame_id for answer in answers] == list(range(len(answers)))
    assert (answers[0].status, answers[-1].status) == ("ok", "failed")


def test_a_server_never_reached_fails_at_once_unless_waited_for(connect, relay):
    relay.accepting = False
    with connect(relay.address, retry=Retry(give_up_s=1e9), timeout_s=1e6) as client:
        with pytest.raises(UnavailableError, match=relay.address):
            client.info()
        with pytest.raises(UnavailableError):
            list(client.stream(pictures(2)))
    threading.Timer(0.2, setattr, (relay, "accepting", True)).start()
    with connect(relay.address, retry=Retry(at_start=True)) as client:
        assert tag_of(client.protect(picture(8))) == 8


def test_a_still_has_a_deadline(connect, relay):
    with connect(relay.address) as client:
        client.info()
        relay.silence()
        with pytest.raises(UnavailableError) as caught:
            client.protect(picture(1), timeout_s=0.1)
    assert caught.value.reason == "expired"


def test_threads_share_a_client(address):
    with Client(address) as client, ThreadPoolExecutor(4) as pool:

        def stream(tag):
            return [tag_of(answer.result) for answer in client.stream([picture(tag)] * 3)]

        assert list(pool.map(stream, range(4), timeout=PATIENCE_S)) == [[n] * 3 for n in range(4)]
