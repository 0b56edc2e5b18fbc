"""What a server offers of pseudonyms and high effort, and what it charges."""

import pytest

from sfumato.clients import Client, Options, ServiceError
from sfumato.v1 import sfumato_pb2 as pb
from tests.server.rig import refusal, rig
from tests.server.toys import eventually, frame


def test_the_space_comes_with_pseudonyms_alone(toy):
    with Client(toy.address) as client:
        assert client.info().pseudonym_space == "toy space"
    assert toy.protect(mode="MODE_PSEUDONYM").pseudonym_space == "toy space"
    assert not toy.protect().pseudonym_space


def test_a_server_can_refuse_high_effort():
    with rig(max_effort="normal") as toy, Client(toy.address) as client:
        assert refusal(toy.protect, effort=pb.EFFORT_HIGH)[:2] == (
            "PERMISSION_DENIED",
            "NOT_ALLOWED",
        )
        with pytest.raises(ServiceError, match="high effort"):
            client.info(Options(effort="high"))
        assert toy.protect(effort=pb.EFFORT_NORMAL).faces


def test_a_stream_of_refined_faces_gets_no_more_work_than_a_plain_one():
    with rig(max_batch=1) as toy:
        toy.engine.running.clear()
        refined = toy.open().send(*[frame(1, options={"effort": pb.EFFORT_HIGH})] * 8)
        eventually(lambda: toy.metric("queued_pictures") == 7)
        plain = toy.open().send(*[frame(2)] * 8)
        eventually(lambda: toy.metric("queued_pictures") == 15)
        toy.engine.running.set()
        plain.finish()
        refined.finish()
    assert toy.engine.tags[-4:] == [1] * 4
