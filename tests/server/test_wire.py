import random
import tracemalloc
from collections import Counter

import pytest

from sfumato.server import wire
from sfumato.v1 import sfumato_pb2 as pb
from tests.fuzzing.requests import SEEDS, check
from tests.server.rig import refusal
from tests.server.toys import frame, picture, raw


def mutated(pick):
    data = bytearray(pick.choice(SEEDS))
    for _ in range(pick.randrange(3)):
        at = pick.randrange(min(len(data), pick.choice((12, 60, 10_000))) + 1)
        data[at : at + pick.randrange(3)] = pick.randbytes(pick.randrange(3))
    # A message that follows another is merged into it.
    extra = frame(2, image=pick.choice(({"encoded": b"x"}, {"raw": {"width": 6}}, {})))
    parts = [bytes(data), pick.choice((b"", b"", extra.SerializeToString()))]
    pick.shuffle(parts)
    return b"".join(parts)


@pytest.mark.filterwarnings("ignore")
def test_damaged_requests_are_read_as_protobuf_reads_them_or_refused():
    pick = random.Random(0)
    fates = Counter(check(mutated(pick)) for _ in range(2000))
    assert min(fates[fate] for fate in ("job", "refused", "garbled", "too much")) > 10


def test_a_large_image_is_not_copied():
    data = frame(1, image=raw(picture(1, 1000, 1000))).SerializeToString()
    request, content = wire.parse(pb.ProtectStreamRequest, data)
    assert content.obj is data and len(content) == 3_000_000
    assert (request.frame_id, request.image.raw.width) == (1, 1000)


@pytest.mark.parametrize("size", [0, 127, 128, 16_383, 16_384, 1 << 21])
def test_a_field_is_written_as_protobuf_writes_it(size):
    expected = pb.Image(encoded=bytes(size)).SerializeToString()
    assert b"".join(wire.field(pb.Image.ENCODED_FIELD_NUMBER, bytes(size))) == expected


def test_millions_of_landmarks_are_refused_unparsed(toy):
    data = b"".join(wire.field(pb.ProtectRequest.HINTS_FIELD_NUMBER, b"\n\0" * 2_000_000))
    call = toy.channel.unary_unary("/sfumato.v1.SfumatoService/Protect")
    assert refusal(call, data)[1:] == (
        "OVER_LIMIT",
        "besides its image, a request may hold at most 1,048,576 bytes",
    )


def test_a_reply_is_joined_with_one_copy():
    parts = b"head", b"", memoryview(random.Random(0).randbytes(4 << 20)), b"t"
    tracemalloc.start()
    whole = wire.join(*parts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert type(whole) is bytes and whole == b"".join(parts) and peak < 1.1 * len(whole)
    assert wire.join(b"") == b""
