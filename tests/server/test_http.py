import base64
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sfumato.media.codec import decode_image
from sfumato.pipeline import Options
from sfumato.pipeline.results import Reason
from sfumato.server.settings import split_address
from sfumato.server.transport.http.json_form import PARAMETERS
from sfumato.v1 import sfumato_pb2 as pb
from tests.server.rig import hold_engine, rig
from tests.server.toys import PATIENCE_S, ToyEngine, eventually, file_of, picture
from tests.server.web import ANY_PORT, fetch, post

FAULTS = {5: Reason.TOO_SMALL, 67: KeyError("hush")}


@pytest.fixture(scope="module")
def toy():
    with rig(ToyEngine(secret=b"s", faults=FAULTS), min_strength=0.5, **ANY_PORT) as running:
        yield running


@pytest.fixture(scope="module")
def address(toy):
    return toy.server.http_address


def start_upload(address, *lines, body=b""):
    link = socket.create_connection(split_address(address), PATIENCE_S)
    head = ["POST /v1/protect?output=frame&encoding=png HTTP/1.1", "Host: localhost", *lines]
    link.sendall("\r\n".join([*head, "", ""]).encode() + body)
    return link


@pytest.mark.parametrize(
    "kind", ["image/png", "text/plain", "application/x-www-form-urlencoded", "multipart/form-data"]
)
def test_a_file_of_any_content_type_gives_crops_in_json(address, kind):
    result = post(address, Content_Type=kind).json
    (face,) = result["faces"]
    assert decode_image(base64.b64decode(face.pop("crop")))[0, 0, 0] == 251
    assert face == {
        "box": {"x": 1, "y": 2, "width": 3, "height": 4},
        "status": "protected",
        "reason": None,
        "track": 1,
        "score": 0.5,
        "quality": 0.75,
        "member_crops": [],
    }
    assert (result["frame"], result["gallery_id"]) == (None, "identity")


def test_options_reach_the_engine_and_the_key_keeps_its_bytes(toy, address):
    query = "mode=pseudonym&output=frame&cover=face&strength=0.5&rotation=90&subject_id=%C3%A9+1"
    assert post(address, f"{query}&wraps=true", X_Sfumato_Key=b"\xc3\xa9 \xff").status == 200
    words = {"mode": "pseudonym", "output": "frame", "cover": "face", "subject_id": "é 1"}
    key = b"\xc3\xa9 \xff"
    assert toy.engine.last_job.options == Options(**words, strength=0.5, rotation=90, key=key)
    assert toy.engine.last_job.wraps
    assert set(pb.Options.DESCRIPTOR.fields_by_name) - set(PARAMETERS) == {"key", "visits"}


@pytest.mark.parametrize(
    ("accept", "kind", "start"),
    [
        ("image/jpeg", "image/jpeg", b"\xff\xd8"),
        ("image/*", "image/jpeg", b"\xff\xd8"),
        ("application/json;q=0.5, Image/PNG, */*", "image/png", b"\x89PNG"),
        ("image/jpeg; q=0, */*", "application/json", b"{"),
        ("text/html", "application/json", b"{"),
    ],
)
def test_accept_chooses_between_json_and_the_frame(address, accept, kind, start):
    answer = post(address, Accept=accept)
    assert answer.headers["Content-Type"] == kind and answer.body.startswith(start)
    assert start == b"{" or (decode_image(answer.body) == 251).all()


@pytest.mark.parametrize(
    ("query", "given", "words"),
    [
        ("mode=Pseudonym", {}, "one of identity, gender, both, pseudonym"),
        ("mode=", {}, "one of"),
        ("mdoe=pseudonym", {}, "'mdoe' is not a parameter"),
        ("mode=pseudonym&mode=identity", {}, "twice"),
        ("key=hush", {}, "X-Sfumato-Key"),
        ("encoding=raw", {}, "one of jpeg, png"),
        ("rotation=-90", {}, "whole number"),
        ("strength=nan", {}, "from 0 to 1"),
        ("subject_id=%E9", {}, "UTF-8"),
        ("", {"body": b"--boundary\r\n"}, "is a form"),
        ("aligned=maybe", {}, "true or false"),
        ("output=crops", {"Accept": "image/jpeg"}, "asks for the frame"),
        ("encoding=png", {"Accept": "image/jpeg"}, "asks for the frame"),
        ("", {"body": b""}, "empty"),
        ("", {"body": b"<svg/>"}, "not an image"),
    ],
)
def test_bad_input_is_400_with_its_cause(address, query, given, words):
    answer = post(address, query, **given)
    assert answer.refusal == (400, "invalid_input")
    assert words in answer.message and "hush" not in answer.message


def test_other_refusals_have_their_statuses(address):
    assert post(address, "strength=0.4").refusal == (403, "not_allowed")
    failed = post(address, body=file_of(picture(67)))
    assert failed.refusal == (500, "internal") and "hush" not in failed.message
    assert fetch(address, "/v1/protect").headers["Allow"] == "POST"
    assert fetch(address, "/v2").refusal == (404, "invalid_input")


def test_foreign_hosts_and_pages_reach_nothing(toy, address):
    before = len(toy.engine.batches)
    assert "--http-hosts" in fetch(address, "/", Host="other.example").message
    assert post(address, Host="other.example").refusal == (403, "not_allowed")
    assert post(address, Origin="http://other.example").refusal == (403, "not_allowed")
    assert len(toy.engine.batches) == before
    with rig(http_hosts="a.example, b.example", **ANY_PORT) as named:
        assert post(named.server.http_address, Host="b.example").status == 200


def test_info_names_the_gallery_of_the_options_that_it_is_given(toy, address):
    info = fetch(address, "/v1/info").json
    assert info["modes"] == ["identity", "gender", "both", "pseudonym"]
    assert (info["gallery_id"], info["limits"]["max_image_bytes"]) == ("", 32 << 20)
    keyed = fetch(address, "/v1/info?mode=pseudonym", X_Sfumato_Key="k").json
    assert keyed["gallery_id"] == toy.info(mode=pb.MODE_PSEUDONYM, key=b"k").gallery_id


def test_the_schema_is_valid_and_describes_real_answers(address):
    import jsonschema
    import openapi_spec_validator

    schema = fetch(address, "/openapi.json").json
    openapi_spec_validator.validate(schema)
    protect, info = schema["paths"]["/v1/protect"]["post"], schema["paths"]["/v1/info"]["get"]
    for operation, status, answer in (
        (protect, "200", post(address)),
        (protect, "200", post(address, "output=frame", file_of(picture(5)))),
        (protect, "default", post(address, body=b"?")),
        (info, "200", fetch(address, "/v1/info")),
    ):
        kind = operation["responses"][status]["content"]["application/json"]["schema"]
        jsonschema.validate(answer.json, kind | {"components": schema["components"]})
    described = {each["name"]: each["description"] for each in protect["parameters"]}
    assert described["mode"].startswith("What to hide.") and all(described.values())


def test_the_token_and_the_size_are_checked_before_the_body_is_read():
    with rig(tokens=("t",), max_image_bytes=1000, **ANY_PORT) as toy:
        address = toy.server.http_address
        for token, status in (("wrong", b" 401 "), ("t", b" 413 ")):
            lines = f"Authorization: Bearer {token}", "Content-Length: 1001"
            with start_upload(address, *lines) as link:
                assert status in link.recv(100)
        chunks = iter([bytes(600)] * 2)
        assert post(address, body=chunks, Authorization="Bearer t").refusal == (413, "over_limit")
        assert post(address, Authorization="Bearer t").status == 200
        assert post(address, Authorization=b"Bearer \xff").refusal == (401, "unauthenticated")
        assert fetch(address, "/v1/info").headers["WWW-Authenticate"] == "Bearer"
        assert {fetch(address, path).status for path in ("/", "/healthz", "/openapi.json")} == {200}


def test_http_shares_the_limit_on_stills_and_a_caller_who_leaves_frees_its_place():
    with rig(max_stills=1, **ANY_PORT) as toy:
        address = toy.server.http_address
        with start_upload(address, "Content-Length: 9"):
            eventually(lambda: toy.metric("open_calls", kind="stills"))
            busy = post(address)
            assert (busy.refusal, busy.headers["Retry-After"]) == ((429, "busy"), "1")
        eventually(lambda: toy.metric("calls_total", method="Protect", outcome="cancelled"))
        assert post(address).status == 200


def test_an_upload_that_stalls_and_a_reply_that_is_not_read_are_ended():
    noise = file_of(np.random.default_rng(0).integers(0, 256, (1700, 1700, 3), np.uint8), "BMP")
    with rig(stall_timeout_s=1, **ANY_PORT) as toy:
        address = toy.server.http_address
        with (
            start_upload(address, "Content-Length: 9") as silent,
            start_upload(address, f"Content-Length: {len(noise)}", body=noise),
        ):
            assert b" 408 " in silent.recv(100)
            eventually(lambda: toy.metric("calls_total", method="Protect", outcome="stalled") == 2)
            assert not toy.metric("memory_bytes")


def test_a_stopping_server_is_unhealthy_and_answers_what_it_has_accepted():
    with rig(**ANY_PORT) as toy, ThreadPoolExecutor() as pool:
        address, held = toy.server.http_address, hold_engine(toy)
        accepted = pool.submit(post, address)
        eventually(lambda: toy.metric("queued_pictures"))
        (stopping := threading.Thread(target=toy.stop)).start()
        eventually(lambda: fetch(address, "/healthz").status == 503)
        assert post(address).refusal == (503, "unavailable")
        toy.engine.running.set()
        assert accepted.result().status == 200
        held.responses.cancel()
        stopping.join()
