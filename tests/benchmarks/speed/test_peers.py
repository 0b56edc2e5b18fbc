from importlib import import_module
from pathlib import Path

import pytest

from sfumato.media.codec import decode_image, encode_image
from sfumato.pipeline import Stream


@pytest.fixture(autouse=True)
def peers_folder(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks/peers")


def test_each_peer_is_set_against_the_run_of_ours_that_does_its_job():
    def runs(*rates):
        return [{"frames_per_s": rate, "sent": 10, "protected_frames": 9} for rate in rates]

    rounds = {
        "sfumato bench": runs(30, 99, 20),
        "eager": runs(6),
        "sfumato protect": runs(12),
        "deface": runs(8),
    }
    rows = [line.split(" | ") for line in import_module("compare").table(rounds).splitlines()[2:]]
    assert [row[-1].strip(" |") for row in rows] == ["-", "5.00", "-", "1.50"]
    assert {row[-2] for row in rows} == {"90.0%"}


def test_a_served_peer_does_the_whole_job(engine, portraits):
    jpeg = encode_image(portraits[0], "jpeg")
    reply, answer = import_module("harness").protect_jpeg(engine, jpeg, Stream("peer"))
    assert (decode_image(reply).shape, answer.protected) == (portraits[0].shape, 1)
    assert {"decode", "detect", "encode"} <= set(answer.stages_ms)
