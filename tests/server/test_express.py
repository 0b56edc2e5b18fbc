"""A lone picture never leaves the engine's thread, unless that could keep another waiting."""

import threading

import numpy as np
import pytest

from sfumato.server import replies, requests
from sfumato.v1 import sfumato_pb2 as pb
from tests.server.rig import LIVE, refusal, statuses
from tests.server.toys import eventually, file_of, frame, picture, raw, tag_of


@pytest.fixture
def on_engine(toy, monkeypatch):
    """For each picture that is decoded, and each that is encoded, whether that was so."""
    seen = {"decode": [], "encode": []}

    def watch(owner, name, step):
        real = getattr(owner, name)

        def watched(*given):
            seen[step].append(threading.get_ident() in toy.engine.threads)
            return real(*given)

        monkeypatch.setattr(owner, name, watched)

    watch(requests.Order, "decode", "decode")
    watch(replies, "encode_image", "encode")
    return seen


def _file(format, **options):
    return pb.Image(encoded=file_of(picture(128), format, **options))


@pytest.mark.parametrize(
    ("image", "options", "express"),
    [
        (raw(picture(128)), {}, True),
        (_file("JPEG"), {}, True),
        (_file("JPEG", progressive=True), {}, False),
        (_file("PNG"), {}, False),
        (raw(picture(128, 1200, 1920)), {}, False),
        (raw(picture(128)), {"encoding": pb.ENCODING_PNG}, False),
    ],
    ids=["raw", "jpeg", "progressive", "png", "large", "png reply"],
)
def test_only_what_is_quick_to_code_takes_the_engines_thread(
    toy, on_engine, image, options, express
):
    result = toy.protect(image, **options)
    assert on_engine == {"decode": [express], "encode": [express]}
    assert tag_of(result) == 128 and result.width > 0 and result.batch_size == 1
    assert {"decode", "queue", "toy", "encode"} == {timing.stage for timing in result.timings}


@pytest.mark.parametrize("live", [False, True])
def test_a_waiting_frame_overlaps_the_last_unless_it_may_yet_be_replaced(toy, on_engine, live):
    toy.engine.running.clear()
    call = toy.open().send(frame(1, settings=LIVE if live else None))
    eventually(lambda: toy.engine.batches)
    call.send(frame(2))
    eventually(lambda: toy.metric("queued_pictures") == 1)
    toy.engine.running.set()
    assert [tag_of(response.result) for response in call.finish()] == [1, 2]
    assert on_engine == {"decode": [True, live], "encode": [live, live]}


def test_a_damaged_file_is_its_senders_fault_and_the_stream_goes_on(toy, on_engine):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    cut = pb.Image(encoded=file_of(noise, "JPEG")[:-900])
    code, _, message = refusal(toy.protect, cut)
    assert code == "INVALID_ARGUMENT" and "damaged" in message and on_engine["decode"] == [True]
    assert statuses(toy.stream([frame(1, image=cut), frame(2)])) == ["REJECTED", "OK"]
