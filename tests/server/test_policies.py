import pytest

from sfumato.pipeline.errors import InputError
from sfumato.server import Settings
from sfumato.server.settings import check_settings, read_secrets
from sfumato.v1 import sfumato_pb2 as pb
from tests.server.rig import Call, bearer, refusal, rig, statuses
from tests.server.toys import eventually, frame
from tests.server.web import ANY_PORT, post

LINES = ("gallery: g", "gallery: g2", "doors: d", "policy: p", "plain")


def stream(toy, token, **fields):
    return Call(toy.stub, metadata=bearer(token)).send(frame(1, **fields))


def test_a_tenant_is_held_to_its_modes_in_every_call():
    lines, lab = (*LINES, "policy gallery modes=pseudonym"), ("gallery: lab",)
    with rig(tokens=lines, member_tokens=lab, **ANY_PORT) as toy:
        for token in ("g", "lab"):
            assert refusal(toy.protect, metadata=bearer(token))[1] == "NOT_ALLOWED"
        assert "only pseudonym" in refusal(toy.info, bearer("g"), mode=pb.MODE_GENDER)[2]
        assert post(toy.server.http_address, Authorization="Bearer g").status == 403
        call = stream(toy, "g", options={"mode": pb.MODE_PSEUDONYM})
        answers = call.send(frame(2, options={"mode": pb.MODE_BOTH}), frame(3)).finish()
        assert statuses(answers) == ["OK", "REJECTED", "REJECTED"]
        assert toy.engine.tags == [1]
        assert toy.info(bearer("g")).modes == [pb.MODE_PSEUDONYM]
        for token in ("d", "p", "plain"):
            assert len(toy.info(bearer(token)).modes) == 4


@pytest.mark.parametrize("share", ["2", "15%"])
def test_a_tenant_at_its_share_of_streams_leaves_room_for_others(share):
    with rig(tokens=(*LINES, f"policy gallery streams={share}"), max_streams=10) as toy:
        calls = [stream(toy, token) for token in ("g", "g2", "d", "d", "d")]
        assert statuses(next(call.responses) for call in calls) == ["OK"] * 5
        busy = refusal(stream(toy, "g").finish)
        assert busy[1:] == ("BUSY", "this tenant is at its limit of 2 streams at once")
        assert toy.protect(metadata=bearer("g")).faces
        assert [toy.info(bearer(token)).limits.max_streams for token in "gd"] == [2, 10]
        calls[0].finish()
        eventually(lambda: toy.metric("open_calls", kind="streams") == 4)
        assert statuses(stream(toy, "g").finish()) == ["OK"]


def test_a_reloaded_policy_binds_open_streams_and_keeps_the_tenants_pseudonyms():
    with rig(tokens=LINES) as toy:
        before = toy.info(bearer("g"), mode=pb.MODE_PSEUDONYM).gallery_id
        next((call := stream(toy, "g")).responses)
        toy.server.reload(Settings(tokens=(*LINES, "policy gallery streams=0 modes=pseudonym")))
        assert refusal(call.send(frame(2)).finish)[1] == "UNAVAILABLE"
        assert refusal(stream(toy, "g").finish)[1] == "NOT_ALLOWED"
        assert toy.info(bearer("g"), mode=pb.MODE_PSEUDONYM).gallery_id == before


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("policy galery modes=pseudonym", "policy 1 is for a tenant that has no token"),
        ("policy hush modes=pseudonym", "no token"),
        ("policy gallery", "must be like"),
        ("policy gallery: modes=pseudonym", "must be like"),
        ("policy gallery mode=pseudonym", "must be like"),
        ("policy gallery modes=pseudonyms", "The modes are identity"),
        ("policy gallery modes=", "must be like"),
        ("policy gallery modes=both modes=identity", "must be like"),
        ("policy gallery streams=101%", "must be like"),
        ("policy gallery streams=0.5", "must be like"),
        ("policy gallery streams=1\npolicy gallery modes=both", "two policies"),
        ("gallery: hush modes=pseudonym", "entry 2"),
    ],
)
def test_a_policy_that_might_not_bind_is_refused(text, words):
    with pytest.raises(InputError, match=words) as caught:
        check_settings(read_secrets({"tokens": f"gallery: hush\n{text}"}))
    assert "hush" not in str(caught.value)
