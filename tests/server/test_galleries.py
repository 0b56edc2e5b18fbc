"""Gallery ids, fingerprints, weak keys and tenants' salts, with the real engine."""

import hmac

import grpc
import pytest

from sfumato.media.codec import encode_image
from sfumato.pipeline import Engine, Options
from sfumato.server import local_server
from sfumato.v1 import sfumato_pb2 as pb
from tests.server.rig import Call, Rig, bearer, refusal, rig, statuses
from tests.server.toys import ToyEngine

SECRET, KEY = b"s" * 32, b"k" * 16
TOKENS = ("plain", "acme: acme", "acme: spare", "zenith: zenith")
PSEUDONYM = {"mode": pb.MODE_PSEUDONYM, "key": KEY}


def cold(**setup):
    """Loads only the networks that a test uses."""
    engine = Engine(backend="cpu", lazy=True, **setup)
    engine.warm_up = lambda: None
    return engine


def salted(secret):
    return Options(mode="pseudonym", key=hmac.digest(secret, b"tenant acme", "sha256") + KEY)


@pytest.fixture(scope="module")
def server():
    with cold(secret=SECRET) as engine, rig(engine, tokens=TOKENS) as running:
        yield running


@pytest.fixture(scope="module")
def photo(portraits):
    return pb.Image(encoded=encode_image(portraits[0], "jpeg"))


def gallery(server, token, **options):
    return server.info(bearer(token), **(PSEUDONYM | options)).gallery_id


def test_each_key_and_tenant_has_a_gallery_of_its_own(server):
    ids = [gallery(server, token) for token in ("plain", "acme", "zenith")]
    ids += [gallery(server, "acme", key=b"other"), gallery(server, "acme", mode=pb.MODE_IDENTITY)]
    assert len(set(ids)) == 5 and gallery(server, "spare") == ids[1]
    assert not server.info(bearer("acme")).gallery_id


def test_results_and_closing_visits_name_their_gallery_and_another_is_refused(server, photo):
    options = PSEUDONYM | {"gallery_id": gallery(server, "acme")}
    call = Call(server.stub, metadata=bearer("acme"))
    frames = [pb.ProtectStreamRequest(image=photo, options=options | {"visits": True})] * 3
    *answers, closing = call.send(*frames).finish()
    (visit,) = closing.result.visits
    assert {visit.gallery_id, *(a.result.gallery_id for a in answers)} == {options["gallery_id"]}
    assert visit.crop.encoded
    for call in (server.protect, lambda _, token, **given: server.info(token, **given)):
        _, reason, message = refusal(call, photo, bearer("zenith"), **options)
        assert reason == "INVALID_INPUT" and options["gallery_id"] in message


@pytest.mark.parametrize("key", [KEY, b""], ids=["no image", "refused options"])
def test_a_closing_visit_has_no_crop_from_before_options_that_were_never_run(server, photo, key):
    retouched = {"image": photo, "options": {"mode": pb.MODE_GENDER, "visits": True}}
    rejected = {"options": {"mode": pb.MODE_PSEUDONYM, "key": key, "visits": True}}
    frames = [pb.ProtectStreamRequest(**fields) for fields in [retouched] * 3 + [rejected]]
    responses = Call(server.stub, metadata=bearer("plain")).send(*frames).finish()
    assert statuses(responses)[2:] == ["OK", "REJECTED", "CLOSING"]
    (visit,) = responses[-1].result.visits
    assert visit.frames == 3 and not visit.HasField("crop")


def test_a_stream_of_frames_gets_a_crop_long_before_its_visit_ends(server, photo):
    request = pb.ProtectStreamRequest(
        image=photo, options={"output": "OUTPUT_FRAME", "visits": True}
    )
    responses = Call(server.stub, metadata=bearer("plain")).send(*[request] * 3).finish()
    early = [visit for response in responses[:-1] for visit in response.result.visits]
    assert early and early[0].crop.encoded and not early[0].final


def test_tenants_are_salted_with_the_secret_of_an_engine_that_was_passed_in(server):
    assert gallery(server, "acme") == server.engine.gallery_id(salted(SECRET))
    assert gallery(server, "acme") != gallery(server, "plain", key=salted(b"").key)


@pytest.mark.parametrize("token", ["plain", "acme"])
def test_pseudonyms_need_a_key_of_the_callers_own(server, photo, token):
    _, reason, message = refusal(server.protect, photo, bearer(token), mode=pb.MODE_PSEUDONYM)
    assert reason == "INVALID_INPUT" and "--allow-weak-key" in message


def test_a_salt_does_not_make_a_short_secret_and_key_strong():
    with cold(secret=b"s") as engine, rig(engine, tokens=TOKENS) as server:
        assert "easy to guess" in refusal(gallery, server, "acme", key=b"k")[2]


def test_the_flag_keeps_a_gallery_without_a_key_usable(monkeypatch):
    monkeypatch.setattr(
        "sfumato.server.scheduling.runner.Engine", lambda *_, **setup: cold(**setup)
    )
    with local_server(secret=SECRET, allow_weak_key=True) as server:
        channel = grpc.insecure_channel(server.address)
        assert Rig(server, None, channel, None).info(mode=pb.MODE_PSEUDONYM).gallery_id
        channel.close()


def test_with_no_secret_at_all_a_tenants_pseudonyms_need_the_flag():
    with rig(ToyEngine(), tokens=TOKENS) as toy:
        assert refusal(gallery, toy, "acme")[1] == "UNSUPPORTED" and gallery(toy, "plain")
    with rig(ToyEngine(allow_weak_key=True), tokens=TOKENS) as toy:
        assert gallery(toy, "acme") == toy.engine.gallery_id(salted(b""))


def test_the_fingerprint_follows_the_engine_the_secret_and_the_tenant(server):
    def fingerprint(token="acme", **setup):
        with cold(**{"secret": SECRET} | setup) as engine, rig(engine, tokens=TOKENS) as other:
            return other.info(bearer(token)).fingerprint

    same = {fingerprint(), *(server.info(bearer(t)).fingerprint for t in ("acme", "spare"))}
    others = {server.info(bearer(token)).fingerprint for token in ("plain", "zenith")}
    others |= {fingerprint(smallest_face=99), fingerprint("plain", secret=b"t" * 32)}
    assert len(same) == 1 and len(same | others) == 5
