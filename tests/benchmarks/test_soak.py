"""Each of the soak command's checks can fail. The run itself is a benchmark, not a test."""

from dataclasses import replace

import pytest

from sfumato.benchmarks.soak.callers import make_clip, read_stamp
from sfumato.benchmarks.soak.verdict import Disturbance, Reader, Record, judge
from sfumato.benchmarks.speed.load import Answer, Sample
from tests.server.toys import picture


def good_record():
    """100 s at a capacity of 10: a camera sends 20 frames/s, and every other one is protected."""

    def answer(n):
        return Answer(outcome="dropped") if n % 2 or 1000 < n < 1090 else Answer(protected=1)

    samples = [Sample(0, n / 20, n / 20, n / 20 + 0.1, answer(n)) for n in range(2000)]
    return Record(
        capacity_per_s=10,
        stall_timeout_s=30,
        cancels_wanted=5,
        duration_s=100,
        restart=(50, 55),
        readers=[Reader(True, 2, samples)],
        rss_bytes=[[50] * 10 + [100] * 40, [104, 108] * 25],
        stalls_s=[32, 33],
        exit_codes=[0, 0],
        cancels=5,
    )


def spoil(record, where, **changes):
    samples = record.readers[0].samples
    samples[where] = [replace(sample, **changes) for sample in samples[where]]


def test_a_good_run_passes():
    assert all(check.passed for check in judge(good_record()))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("offered", lambda r: setattr(r, "capacity_per_s", 11)),
        ("answered", lambda r: setattr(r.readers[0], "connections", 1)),
        ("answered", lambda r: setattr(r.readers[0], "connections", 3)),
        ("answered", lambda r: spoil(r, slice(3, 4), answer=Answer(outcome="failed"))),
        ("crossed", lambda r: spoil(r, slice(3, 4), answer=Answer(outcome="crossed"))),
        ("stalled", lambda r: r.stalls_s.append(None)),
        ("stalled", lambda r: r.stalls_s.append(50)),
        ("cancelled", lambda r: setattr(r, "streams_left_open", 1)),
        ("cancelled", lambda r: setattr(r, "cancels", 4)),
        ("restart", lambda r: setattr(r, "exit_codes", [1, 0])),
        ("memory", lambda r: r.rss_bytes.append(list(range(100, 150)))),
        ("throughput", lambda r: spoil(r, slice(0, 500), answer=Answer())),
        ("throughput", lambda r: setattr(r, "later_capacity_per_s", 16)),
        ("age", lambda r: spoil(r, slice(0, 40), planned_s=-1)),
    ],
)
def test_each_fault_fails_its_own_check(name, damage):
    record = good_record()
    damage(record)
    (failed,) = [check.name for check in judge(record) if not check.passed]
    assert name in failed


def test_frames_carry_their_client_and_number():
    clip = make_clip(picture(90, 256, 256), 300)
    assert list(map(read_stamp, clip)) == [(300, index) for index in range(len(clip))]


@pytest.mark.parametrize("damage", [{"served": False}, {"gap_s": 1.1}, {"peak_mb": 3600}])
def test_a_harmful_caller_fails_its_check_in_each_way(damage):
    harmless = Disturbance("crowd", served=True, gap_s=0.9, peak_mb=3400)
    assert harmless.check().passed and not replace(harmless, **damage).check().passed
