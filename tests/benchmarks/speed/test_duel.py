import asyncio
from itertools import islice

import numpy as np
import pytest

from sfumato.benchmarks.speed import duel
from sfumato.benchmarks.speed.load import Answer, Load, Sample, to_and_fro


def test_each_server_plays_the_clip_on_and_they_take_turns_to_go_first(monkeypatch):
    monkeypatch.setattr(duel, "TURN_S", 0.02)
    sent, frames = [], [bytes([n]) for n in range(7)]

    class Link:
        async def send(self, jpeg):
            sent.append((self, jpeg))

        async def receive(self):
            return Answer()

    links = Link(), Link()
    turns = asyncio.run(duel.take_turns(*links, frames, Load(rate=100, duration_s=0.06, warm_up=1)))
    assert [[len(turn) for turn in own] for own in turns] == [[2, 2, 2]] * 2
    assert "".join(str(links.index(link)) for link, _ in sent) == "00011111000011"
    for link in links:
        assert [jpeg for own, jpeg in sent if own is link] == list(islice(to_and_fro(frames), 7))


@pytest.mark.parametrize(("lead_ms", "shown"), [(0, False), (4, True)])
def test_a_small_lead_is_told_from_a_machine_whose_speed_wanders_far_more(lead_ms, shown):
    chance = np.random.default_rng(1)
    moods = chance.uniform(20, 60, 60)

    def turns(more_ms):
        times_s = (moods[:, None] + more_ms + chance.normal(0, 1, (60, 50))) / 1000
        dropped = Sample(0, 0, 0, 1, Answer(outcome="dropped"))
        done = Answer(protected=1, stages_ms={"decode": 2, "queue": 5, "detect": 9})
        return [[dropped, *(Sample(0, 0, 0, s, done) for s in t)] for t in times_s]

    figures = duel.compare_turns(turns(0), turns(lead_ms))
    low, high = figures["lead"]["p99_interval"]
    assert low < lead_ms < high and (low > 0) == shown
    assert figures["ours"]["frames_per_s"] == pytest.approx(50 / duel.TURN_S)
    assert figures["theirs"]["work_ms"] == 11
