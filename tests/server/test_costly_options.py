"""What a server offers of pseudonyms and high effort, and what it charges."""

import pytest

from sfumato.clients import Client, Options, ServiceError
from sfumato.server.pacing import cost_of
from sfumato.v1 import sfumato_pb2 as pb
from tests.server.rig import refusal, rig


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
            client.info().check("identity", 1, Options(effort="high").effort)
        assert toy.protect(effort=pb.EFFORT_NORMAL).faces


def test_the_scheduler_charges_for_each_refined_face(toy, monkeypatch):
    costs = []
    monkeypatch.setattr(
        "sfumato.server.batching.cost_of",
        lambda *given, **named: costs.append(cost_of(*given, **named)) or costs[-1],
    )
    toy.protect()
    normal = max(costs)
    toy.protect(effort=pb.EFFORT_HIGH)
    assert toy.engine.last_job.options.effort == "high"
    assert min(costs[-2:]) > 30 * normal  # When it is queued, and when it is done.
