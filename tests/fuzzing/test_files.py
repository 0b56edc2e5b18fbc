import random
from collections import Counter

import pytest

from tests.fuzzing.targets import TARGETS

TOKENS = [b"", b"9" * 400, b"[]", b"null", b'"', b"-1", b"\xff", b"\0", b"\n", b",", b"../"]


def mutated(pick, seeds):
    data = bytearray(pick.choice(seeds))
    for _ in range(pick.randrange(3)):
        at = pick.randrange(len(data) + 1)
        data[at : at + pick.randrange(3)] = pick.choice([*TOKENS, pick.randbytes(1)])
    return bytes(data)


@pytest.mark.parametrize(
    ("target", "tries"), [("manifests", 150), ("journals", 50), ("pairs", 150), ("labels", 150)]
)
def test_a_damaged_file_is_read_or_refused_with_a_message(target, tries, tmp_path):
    check, seeds, _ = TARGETS[target]
    pick = random.Random(0)
    fates = Counter(check(mutated(pick, seeds), tmp_path) for _ in range(tries))
    assert min(fates["read"], fates["refused"]) > 3


def _manifest(old, new):
    (seed,) = TARGETS["manifests"][1]
    assert old in seed
    return seed.replace(old, new)


@pytest.mark.parametrize(
    ("target", "data", "fate"),
    [
        ("manifests", _manifest(b'"disennet"', b'"disenne"'), "refused"),
        ("manifests", _manifest(b'"face"', b'"fac"'), "refused"),
        ("manifests", b"[" * 100_000, "refused"),
        ("journals", b"\x06../kept", "refused"),
        ("journals", b"\x05[{", "read"),
        ("journals", b"\x05[{}]", "read"),
        ("journals", b"\x0a\xff#\xff\xff\xff\xff\xff\x07../kopt", "refused"),
        ("pairs", b"Ada 1 " + b"9" * 400, "refused"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bytes_that_once_crashed_or_did_harm(target, data, fate, tmp_path):
    assert TARGETS[target][0](data, tmp_path) == fate
