import asyncio
import json
from itertools import islice, pairwise

import numpy as np
import pytest
from scipy import stats

from sfumato.benchmarks.speed.load import Answer, Load, Sample, drive, planned_times, to_and_fro
from sfumato.benchmarks.speed.repeats import is_noise, merge
from sfumato.benchmarks.speed.summary import keeps_up, most_passing, summarise
from sfumato.benchmarks.speed.trace import write_trace


class SlowLink:
    """Sending blocks, as it does when a server pushes back."""

    def __init__(self, send_s=0.0):
        self.send_s, self.sent, self.most_in_flight = send_s, 0, 0
        self.in_flight = asyncio.Queue()

    async def send(self, jpeg):
        await asyncio.sleep(self.send_s)
        self.sent += 1
        self.in_flight.put_nowait(jpeg)
        self.most_in_flight = max(self.most_in_flight, self.in_flight.qsize())

    async def receive(self):
        await self.in_flight.get()
        return Answer(protected=1)


def sample(planned_s=0.0, latency_s=0.01, **answer):
    return Sample(0, planned_s, planned_s, planned_s + latency_s, Answer(**answer))


def test_closed_loop_keeps_its_window_and_leaves_out_the_warm_up():
    link = SlowLink()
    samples = asyncio.run(drive([link], [b"x"], Load(window=3, duration_s=0.2, warm_up=5)))
    assert link.most_in_flight == 3
    assert len(samples) == link.sent - 5


def test_open_loop_counts_latency_from_the_plan_when_the_sender_is_held_up():
    load = Load(rate=1000, duration_s=0.01, warm_up=0)
    samples = asyncio.run(drive([SlowLink(send_s=0.02)], [b"x"], load))
    assert [s.planned_s for s in samples] == list(planned_times(load, 0))
    assert len(samples) == 10
    # Ten sends of 20 ms cannot end sooner, however fast the machine.
    assert samples[-1].latency_ms > 180


def test_poisson_gaps_are_seeded_and_exponential():
    load = Load(rate=100, poisson=True, duration_s=50)
    times = list(planned_times(load, 0))
    assert times == list(planned_times(load, 0)) != list(planned_times(load, 1))
    assert (np.diff(times).mean(), np.diff(times).std()) == pytest.approx((0.01, 0.01), rel=0.06)


def test_a_clip_loops_without_a_cut():
    assert list(islice(to_and_fro([0, 1, 2, 3], 1), 8)) == [1, 2, 3, 2, 1, 0, 1, 2]


def test_every_frame_with_a_result_counts():
    samples = [sample(protected=2), sample(masked=1), sample(), sample(outcome="dropped")]
    figures = summarise(samples, Load(duration_s=2))
    assert (figures["frames_per_s"], figures["faces_per_s"], figures["faces_per_frame"]) == (
        1.5,
        1,
        1,
    )
    assert (figures["sent"], figures["unprotected_frames"], figures["dropped"]) == (4, 2, 1)


def test_a_backlog_lengthens_the_run_and_percentiles_are_real_frames():
    samples = [sample(latency_s=n / 10, protected=1) for n in range(1, 101)]
    figures = summarise(samples, Load(duration_s=1))
    assert figures["frames_per_s"] == 10
    expected = {"mean": 5050, "p50": 5000, "p95": 9500, "p99": 9900, "max": 10_000}
    assert figures["latency_ms"] == pytest.approx(expected)


def test_stages_add_up_to_the_latency():
    answer = Answer(protected=1, stages_ms={"queue": 2, "hide": 13}, server_ms=16)
    figures = summarise([Sample(0, 0, 0.001, 0.020, answer)], Load())
    means = {name: spread["mean"] for name, spread in figures["stages_ms"].items()}
    assert means == pytest.approx(
        {"send_lag": 1, "queue": 2, "hide": 13, "scheduling": 1, "transport": 3}
    )
    assert figures["overhead_share"] == pytest.approx(7 / 20)


def test_dropping_frames_is_not_keeping_up():
    quick = [sample(protected=1)] * 90
    assert keeps_up(summarise(quick, Load()), p99_ms=11)
    assert not keeps_up(summarise(quick, Load()), p99_ms=9)
    assert not keeps_up(summarise(quick + [sample(outcome="dropped")] * 10, Load()), p99_ms=11)
    assert not keeps_up(summarise([sample(outcome="dropped")], Load()), p99_ms=11)


@pytest.mark.parametrize("capacity", [0, 1, 2, 3, 13, 20, 99])
def test_the_search_finds_the_capacity(capacity):
    assert most_passing(lambda count: count <= capacity, limit=20) == min(capacity, 20)


def test_trace_slices_nest_even_when_frames_overlap(tmp_path):
    work = {"protected": 1, "stages_ms": {"hide": 20}, "server_ms": 22}
    write_trace(tmp_path / "t", [("run", [sample(n / 100, 0.025, **work) for n in range(9)])])
    slices = [e for e in json.loads((tmp_path / "t").read_text())["traceEvents"] if e["ph"] == "X"]
    assert [e["dur"] for e in slices if e["name"] == "hide"] == [20_000] * 9
    assert {e["tid"] for e in slices} == {1, 2, 3}
    for is_frame in (True, False):
        level = [e for e in slices if e["tid"] == 1 and (e["name"] == "frame") == is_frame]
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(level))


@pytest.mark.parametrize("rounds", [2, 3, 5, 10, 12])
def test_intervals_are_students(rounds):
    latencies_s = np.random.default_rng(rounds).uniform(0.01, 0.02, rounds)
    point = merge([summarise([sample(0, s, protected=1)], Load()) for s in latencies_s])
    mean, error = 1000 * latencies_s.mean(), 1000 * stats.sem(latencies_s)
    _, high = stats.t.interval(0.95, rounds - 1, mean, error)
    assert point["latency_ms"]["p99"] == pytest.approx(mean)
    assert point["margins"]["p99 ms"] == pytest.approx(high - mean, rel=0.03)
    assert is_noise(10, 3, 14.9, 4) and not is_noise(10, 3, 15.1, 4)
