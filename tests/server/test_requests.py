import random
from collections import Counter

import pytest
from google.protobuf.wrappers_pb2 import BytesValue

from tests.fuzzing.requests import SEEDS, check
from tests.server.rig import refusal
from tests.server.toys import frame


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
def test_a_damaged_request_gives_a_job_or_is_refused():
    pick = random.Random(0)
    fates = Counter(check(mutated(pick)) for _ in range(600))
    assert min(fates[fate] for fate in ("job", "refused", "garbled")) > 10


def test_millions_of_landmarks_are_refused_unparsed(toy):
    # The tag of ProtectRequest.hints replaces that of BytesValue.value.
    data = b"\x1a" + BytesValue(value=b"\n\0" * 2_000_000).SerializeToString()[1:]
    call = toy.channel.unary_unary("/sfumato.v1.SfumatoService/Protect")
    assert refusal(call, data)[1:] == (
        "OVER_LIMIT",
        "besides its image, a request may hold at most 1,048,576 bytes",
    )
