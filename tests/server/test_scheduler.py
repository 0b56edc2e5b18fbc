"""Seeded properties of the scheduler, under a simulated clock, decoders and engine."""

import math
import random
from collections import Counter, defaultdict
from itertools import pairwise

import pytest

from sfumato.server.scheduling.pausing import Rotation, Run
from sfumato.server.scheduling.scheduler import STALE_S, Kind, Lane, Scheduler, Skip, Ticket

TICK_S = 0.001


class World:
    """Plays the batcher's part. The engine takes `s_per_cost` for each unit of cost."""

    def __init__(self, seed, max_batch=4, capacity=4.0, wait_s=0.002, s_per_cost=0.01):
        self.random = random.Random(seed)
        self.scheduler = Scheduler(max_batch, wait_s, 2, self.skip)
        self.scheduler.capacity = capacity
        self.s_per_cost = s_per_cost
        self.now = self.free_at = 0.0
        self.decoding = {}
        self.added, self.batches = [], []
        self.fates = defaultdict(list)
        self.started = {}

    def add(self, lane, within_s=math.inf):
        self.added.append(Ticket(lane, work=self.now, deadline=self.now + within_s))
        self.scheduler.add(self.added[-1])

    def skip(self, ticket, why):
        self.fates[ticket].append(why)

    def cancel(self, ticket):
        self.scheduler.remove(ticket)
        if ticket not in self.fates:
            self.fates[ticket].append("cancelled")

    def step(self):
        self.now += TICK_S
        for ticket, done_at in list(self.decoding.items()):
            if done_at <= self.now:
                del self.decoding[ticket]
                self.scheduler.ready(ticket, self.now)
        if self.now >= self.free_at and (batch := self.scheduler.next_batch(self.now)[0]):
            self.batches.append(batch)
            self.free_at = self.now + self.s_per_cost * sum(ticket.cost for ticket in batch)
            for ticket in batch:
                self.fates[ticket].append("ran")
                self.started[ticket] = self.now
        for ticket in self.scheduler.stage(self.now, self.now >= self.free_at):
            self.decoding[ticket] = self.now + self.random.choice((1, 1, 2, 6)) * TICK_S

    def ran(self, lane):
        return [ticket for ticket in self.started if ticket.lane is lane]


@pytest.mark.parametrize("seed", range(40))
def test_under_any_mix_each_ticket_leaves_once_in_order_and_within_bounds(seed):
    pick = random.Random(seed)
    max_batch, capacity = pick.choice((1, 3, 8)), pick.choice((0, 2.5, 50))
    world = World(seed, max_batch, capacity, pick.choice((0, 0.005)), pick.choice((0.001, 0.03)))
    lanes = [
        Lane(pick.choice(list(Kind)), pick.choice((0.3, 1, 5))) for _ in range(pick.randint(1, 6))
    ]
    world.scheduler.streams = len(lanes)
    for _ in range(400):
        if pick.random() < 0.3:
            world.add(pick.choice(lanes), pick.choice((math.inf, math.inf, 0.004, 0.1)))
        if world.added and pick.random() < 0.03:
            world.cancel(pick.choice(world.added[-10:]))
        world.step()
        assert len(world.scheduler) - sum(len(lane.waiting) for lane in lanes) <= max_batch + 2
        assert all(len(lane.waiting) <= 1 for lane in lanes if lane.kind is Kind.LIVE)
    for _ in range(30_000):
        if len(world.scheduler):
            world.step()

    assert len(world.scheduler) == 0
    assert all(len(world.fates[ticket]) == 1 for ticket in world.added)
    assert all(ticket.ready_at <= at < ticket.deadline for ticket, at in world.started.items())
    for batch in world.batches:
        assert len(batch) <= max_batch
        assert len(batch) == 1 or sum(ticket.cost for ticket in batch) <= capacity + 1e-9
    for lane in lanes:
        own = [ticket for ticket in world.added if ticket.lane is lane]
        superseded = [ticket for ticket in own if world.fates[ticket] == [Skip.SUPERSEDED]]
        assert all(lane.kind is Kind.LIVE and ticket is not own[-1] for ticket in superseded)
        if lane.kind is not Kind.STILLS:
            assert world.ran(lane) == [ticket for ticket in own if ticket in world.started]


@pytest.mark.parametrize("seed", range(10))
def test_busy_lanes_get_equal_shares_of_the_engine_whatever_their_frames_cost(seed):
    world = World(seed, max_batch=4 if seed % 2 else 1, s_per_cost=0.01)
    # A live lane has at most one frame in a batch, so in large batches it may get less.
    kinds = [Kind.LOSSLESS, Kind.STILLS] * 3 if seed % 2 else [*Kind, *Kind]
    lanes = [Lane(kind, world.random.choice((1, 2, 8))) for kind in kinds]
    for _ in range(8000):
        for lane in lanes:
            while len(lane.waiting) < (1 if lane.kind is Kind.LIVE else 8):
                world.add(lane)
        world.step()
    shares = [lane.cost * len(world.ran(lane)) for lane in lanes]
    assert min(shares) > 50
    assert max(shares) - min(shares) <= 3 * max(lane.cost for lane in lanes)


@pytest.mark.parametrize("cameras", [1, 4, 30])
def test_at_twice_the_capacity_age_levels_off_and_the_engine_stays_busy(cameras):
    world = World(cameras, capacity=1.6, s_per_cost=0.025)
    lanes = [Lane(Kind.LIVE) for _ in range(cameras)]
    gap_s = 0.0125 * cameras
    for tick in range(20_000):
        if tick % 25 in (0, 12):
            world.add(lanes[len(world.added) % cameras])
        world.step()
    ages = [at - ticket.work for ticket, at in world.started.items()]
    assert max(ages) < gap_s + STALE_S + 0.025
    assert len(ages) > 0.9 * 20 / 0.025
    served = Counter(ticket.lane for ticket in world.started)
    assert max(served.values()) - min(served[lane] for lane in lanes) <= 0.1 * len(ages) / cameras


def test_a_camera_does_not_wait_for_a_whole_round_of_large_pictures():
    world, camera = World(0, max_batch=1), Lane(Kind.LIVE, cost=1.5)
    large = [Lane(Kind.LOSSLESS, cost=8, large=True) for _ in range(40)]
    for lane in large * 2:
        world.add(lane)
    for tick in range(8000):
        if not tick % 100:
            world.add(camera)
        world.step()
    times = [world.started[ticket] for ticket in world.ran(camera)]
    assert max(after - before for before, after in pairwise(times)) < 0.3
    assert all(len(world.ran(lane)) == 2 for lane in large)


def test_an_endless_run_of_new_streams_cannot_starve_an_old_one():
    world, old = World(0, max_batch=1), Lane(Kind.LOSSLESS, cost=5)
    for _ in range(3):
        world.add(old)
    for _ in range(1000):
        if len(world.scheduler) < 5:
            world.add(Lane(Kind.LIVE))
        world.step()
    assert len(world.ran(old)) == 3


def test_a_batch_waits_only_when_more_may_come_and_never_beyond_the_bound():
    for streams, expected in ((1, (1, None)), (2, (0, 1.5))):
        scheduler = Scheduler(8, 0.5, 2, on_skip=None)
        scheduler.capacity, scheduler.streams = 8, streams
        scheduler.add(Ticket(Lane(Kind.LIVE)))
        scheduler.ready(*scheduler.stage(0, True), 1.0)
        batch, due = scheduler.next_batch(1.0)
        assert (len(batch), due) == expected
    assert len(scheduler.next_batch(1.5)[0]) == 1


def test_a_slow_decode_holds_up_its_own_stream_only():
    scheduler = Scheduler(1, 0, 3, on_skip=None)
    file, door = Lane(Kind.LOSSLESS), Lane(Kind.LIVE)
    slow, behind, other = Ticket(file), Ticket(file), Ticket(door)
    for ticket in (slow, behind, other):
        scheduler.add(ticket)
    assert len(scheduler.stage(0, engine_idle=True)) == 3
    scheduler.ready(behind, 0)
    scheduler.ready(other, 0)
    assert scheduler.next_batch(0)[0] == [other]
    assert scheduler.next_batch(0)[0] == []


def turns(lanes, count):
    """Which of these lanes' pictures get the next turns."""
    rotation, runs, order = Rotation(), [Run([Ticket(lane)], [None]) for lane in lanes], []
    for run in runs:
        rotation.add(run)
    for _ in range(count):
        order.append(runs.index(run := rotation.next()))
        run.turns += 1
    return order


def test_each_long_picture_gets_a_first_turn_and_then_two_of_each_kind_go_on():
    large = [Lane(Kind.LOSSLESS, large=True) for _ in range(4)]
    assert turns([*large, Lane(Kind.LIVE)], 11) == [0, 1, 2, 3, 4, 0, 1, 4, 0, 1, 4]


def test_of_one_streams_frames_only_the_first_takes_turns():
    camera, stills = Lane(Kind.LIVE), Lane(Kind.STILLS)
    assert turns([camera, camera, stills, stills], 6) == [0, 2, 3, 0, 2, 3]
