import io
import struct
import zlib
from dataclasses import replace
from types import SimpleNamespace

import grpc
import numpy as np
import PIL.Image
import pytest
from google.rpc import error_details_pb2
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from grpc_status import rpc_status

from sfumato.media.codec import encode_image, image_wraps
from sfumato.pipeline.errors import UnsupportedError
from sfumato.pipeline.options import Background, Mode, Options, Output
from sfumato.pipeline.results import Reason
from sfumato.runtime.errors import ModelError
from sfumato.v1 import sfumato_pb2 as pb
from tests.server.rig import refusal, rig
from tests.server.toys import ToyEngine, eventually, file_of, picture, raw, tag_of

POINTS = ("left_eye", "right_eye", "nose", "left_mouth", "right_mouth")


def landmarks(names=POINTS):
    return pb.Landmarks(**{name: pb.Point(x=i, y=0) for i, name in enumerate(names)})


def test_the_image_alone_gives_full_strength_identity_crops(toy):
    request = pb.ProtectRequest(image=pb.Image(encoded=file_of(picture(9, 20, 30))))
    result = toy.stub.Protect(request).result
    assert toy.engine.last_job.options == Options(
        mode=Mode.IDENTITY, output=Output.CROPS, strength=1
    )
    assert (tag_of(result), result.width, result.height) == (9, 30, 20)
    assert not result.HasField("frame")
    assert result.faces[0].box == pb.Box(x=1, y=2, width=3, height=4)
    assert [timing.stage for timing in result.timings] == ["decode", "queue", "toy", "encode"]
    assert result.faces[0].quality == 0.75
    assert (result.bundle_version, result.batch_size) == ("7", 1)


def test_every_option_reaches_the_engine():
    with rig(min_strength=0, allow_members=True) as toy:
        same = {"key": b"k", "subject_id": "Zoë", "rotation": 270, "member": 0, "all_members": True}
        result = toy.protect(
            mode=pb.MODE_BOTH, strength=0, background=pb.BACKGROUND_KEEP, mask=pb.MASK_BOX, **same
        )
    expected = Options(mode=Mode.BOTH, strength=0, background=Background.KEEP, mask="box", **same)
    assert toy.engine.last_job.options == expected
    assert len(result.faces[0].member_crops) == 5


def test_hints_reach_the_engine(toy):
    image = raw(picture(1))
    toy.stub.Protect(pb.ProtectRequest(image=image, hints=pb.FaceHints(landmarks=[landmarks()])))
    assert toy.engine.last_job.landmarks_xy.tolist() == [[[x, 0] for x in range(5)]]
    toy.stub.Protect(pb.ProtectRequest(image=image, hints=pb.FaceHints(aligned=True)))
    assert toy.engine.last_job.aligned


def test_bgr_pixels_are_turned_to_rgb(toy):
    toy.protect(raw(np.array([[[1, 2, 3]]], np.uint8), format=pb.PIXEL_FORMAT_BGR))
    assert toy.engine.last_job.image.tolist() == [[[3, 2, 1]]]


def test_a_gpus_frames_are_decoded_into_the_memory_that_it_lends():
    engine, pinned = ToyEngine(), np.zeros(8 * 8 * 3, np.uint8)
    engine.info = replace(engine.info, on_gpu=True)
    engine.backend = SimpleNamespace(frame_memory=lambda size: pinned[:size])
    jpeg = pb.Image(encoded=file_of(picture(1), "JPEG"))
    with rig(engine) as toy:
        for tag, image in enumerate(
            (jpeg, raw(picture(2)), raw(picture(3), format=pb.PIXEL_FORMAT_BGR)), 1
        ):
            assert tag_of(toy.protect(image)) == tag == pinned[0]
            assert np.shares_memory(engine.last_job.image, pinned)


def test_replies_come_in_the_encoding_asked_for(toy):
    pixels = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)

    def frame(**options):
        return toy.protect(raw(pixels), output=pb.OUTPUT_FRAME, **options).frame

    assert frame(encoding=pb.ENCODING_RAW) == raw(255 - pixels, format=pb.PIXEL_FORMAT_RGB)
    png = PIL.Image.open(io.BytesIO(frame(encoding=pb.ENCODING_PNG).encoded))
    assert np.array_equal(png, 255 - pixels)
    assert PIL.Image.open(io.BytesIO(frame().encoded)).format == "JPEG"
    assert len(frame(jpeg_quality=10).encoded) < len(frame().encoded)


def test_each_reason_for_a_mask_has_a_name_in_the_contract():
    with rig(ToyEngine(faults=dict(enumerate(Reason)))) as toy:
        for tag, reason in enumerate(Reason):
            (face,) = toy.protect(tag).faces
            assert pb.MaskReason.Name(face.reason) == f"MASK_REASON_{reason.name}"
            assert face.status == pb.FACE_STATUS_MASKED
            assert not face.HasField("crop")
        assert toy.metric("faces_total", status="masked", reason="lost") == 1


@pytest.mark.parametrize("output", [pb.OUTPUT_UNSPECIFIED, pb.OUTPUT_FRAME])
def test_raw_1080p_from_a_default_stub_is_accepted_and_the_reply_fits(toy, output):
    noise = np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8)
    assert toy.protect(raw(noise), output=output).width == 1920


def test_bad_requests_name_their_cause_and_the_server_goes_on(toy):
    good = raw(picture(1))
    cases = {
        "no image": {},
        "empty": {"image": pb.Image(encoded=b"")},
        "not an image": {"image": pb.Image(encoded=b"hello")},
        "needs 12 bytes, not 3": {
            "image": pb.Image(raw={"width": 2, "height": 2, "pixels": b"abc"})
        },
        "width and a height": {"image": pb.Image(raw={})},
        "PixelFormat": {"image": raw(picture(1), format=9)},
        "99 is not a Mode": {"image": good, "options": {"mode": 99}},
        "strength": {"image": good, "options": {"strength": float("nan")}},
        "rotation": {"image": good, "options": {"rotation": 45}},
        "jpeg_quality": {"image": good, "options": {"jpeg_quality": 101}},
        "five points": {"image": good, "hints": {"landmarks": [landmarks(names=POINTS[:4])]}},
    }
    for words, fields in cases.items():
        code, reason, message = refusal(toy.stub.Protect, pb.ProtectRequest(**fields))
        assert (code, reason) == ("INVALID_ARGUMENT", "INVALID_INPUT")
        assert words in message
    as_bytes = toy.channel.unary_unary("/sfumato.v1.SfumatoService/Protect")
    assert refusal(as_bytes, file_of(picture(1), "JPEG"))[0] == "INVALID_ARGUMENT"
    assert tag_of(toy.protect(5)) == 5
    assert toy.engine.tags == [5]


def test_limits_are_stated_and_enforced_before_decoding():
    # A header that claims 2000 x 2000 over the pixels of 8 x 8, which would not decode.
    png = bytearray(file_of(picture(1)))
    png[16:24] = struct.pack(">II", 2000, 2000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with rig(max_image_bytes=300, max_pixels=1000, max_faces=1) as toy:
        limits = toy.stub.GetServerInfo(pb.GetServerInfoRequest()).limits
        assert (limits.max_image_bytes, limits.max_pixels, limits.min_strength) == (300, 1000, 1)
        assert toy.protect(raw(picture(1, 10, 10))).width == 10
        for words, fields in {
            "330 bytes": {"image": raw(picture(1, 10, 11))},
            "2000 x 2000": {"image": pb.Image(encoded=bytes(png))},
            "50 x 50": {"image": pb.Image(raw={"width": 50, "height": 50})},
            "2 faces": {"image": raw(picture(1)), "hints": {"landmarks": [landmarks()] * 2}},
        }.items():
            code, reason, message = refusal(toy.stub.Protect, pb.ProtectRequest(**fields))
            assert (code, reason) == ("RESOURCE_EXHAUSTED", "OVER_LIMIT")
            assert words in message


def test_a_50_megapixel_photo_is_within_the_default_limits(toy):
    assert toy.protect(pb.Image(encoded=file_of(picture(3, 6144, 8192), "JPEG"))).width == 8192


def test_a_full_server_refuses_at_once_and_says_when_to_retry():
    with rig(max_stills=1) as toy:
        toy.engine.running.clear()
        first = toy.stub.Protect.future(pb.ProtectRequest(image=raw(picture(1))))
        eventually(lambda: toy.engine.batches)
        with pytest.raises(grpc.RpcError) as caught:
            toy.protect(2)
        info, retry = error_details_pb2.ErrorInfo(), error_details_pb2.RetryInfo()
        details = rpc_status.from_call(caught.value).details
        assert details[0].Unpack(info) and info.reason == "BUSY"
        assert details[1].Unpack(retry) and retry.retry_delay.nanos
        toy.engine.running.set()
        assert tag_of(first.result().result) == 1


def test_a_still_whose_deadline_has_passed_is_never_run(toy):
    toy.engine.running.clear()
    first = toy.stub.Protect.future(pb.ProtectRequest(image=raw(picture(1))))
    eventually(lambda: toy.engine.batches)
    late = pb.ProtectRequest(image=raw(picture(2)))
    assert refusal(toy.stub.Protect, late, timeout=0.3)[0] == "DEADLINE_EXCEEDED"
    eventually(lambda: toy.metric("open_calls", kind="stills") == 1)
    toy.engine.running.set()
    first.result()
    toy.protect(3)
    assert toy.engine.tags == [1, 3]


def test_the_engine_s_faults_get_their_own_statuses_and_keep_their_text_private():
    faults = {1: UnsupportedError("no gender mode"), 2: ModelError("x"), 3: KeyError("[[12, 34]]")}
    with rig(ToyEngine(faults=faults)) as toy:
        assert refusal(toy.protect, 1) == ("FAILED_PRECONDITION", "UNSUPPORTED", "no gender mode")
        assert refusal(toy.protect, 2)[:2] == ("INTERNAL", "INTERNAL")
        assert "12" not in refusal(toy.protect, 3)[2]
        assert tag_of(toy.protect(4)) == 4


def test_reflection_describes_the_service(toy):
    database = ProtoReflectionDescriptorDatabase(toy.channel)
    assert {"sfumato.v1.SfumatoService", "grpc.health.v1.Health"} <= set(database.get_services())
    assert database.FindFileContainingSymbol("sfumato.v1.SfumatoService").package == "sfumato.v1"


@pytest.mark.parametrize("encoding", [pb.ENCODING_JPEG, pb.ENCODING_PNG])
def test_a_panorama_wraps_by_its_tag_or_the_hint_and_its_frame_keeps_the_tag(toy, encoding):
    pixels = picture(1, 8, 16)
    for image, hint, wraps in (
        ({"encoded": encode_image(pixels, "jpeg", wraps=True)}, False, True),
        ({"encoded": encode_image(pixels, "jpeg")}, False, False),
        (raw(pixels), True, True),
    ):
        options = {"output": pb.OUTPUT_FRAME, "encoding": encoding}
        request = pb.ProtectRequest(image=image, options=options, hints={"wraps": hint})
        frame = toy.stub.Protect(request).result.frame.encoded
        assert toy.engine.last_job.wraps == image_wraps(frame) == wraps
