import asyncio
from functools import partial

from sfumato.server import doorway


def run(scene, crowded=False):
    async def main():
        gate, reading = doorway.Doorway(lambda: crowded), {}

        async def read(name):
            reading[name] = asyncio.Future()
            return await reading[name]

        tasks = {name: asyncio.create_task(gate.read(partial(read, name))) for name in "abcd"}
        await settle()
        await asyncio.wait_for(scene(tasks, reading), 60)

    asyncio.run(main())


async def settle():
    for _ in range(10):
        await asyncio.sleep(0)


def test_one_stream_reads_at_a_time_and_one_that_leaves_passes_its_turn_on(monkeypatch):
    monkeypatch.setattr(doorway, "_TURN_S", 600)

    async def scene(tasks, reading):
        assert list(reading) == ["a"]
        reading["a"].set_result(b"frame")
        assert await tasks["a"] == b"frame"
        await settle()
        assert list(reading) == ["a", "d"]
        tasks["c"].cancel()
        await settle()
        tasks["d"].cancel()
        await settle()
        assert list(reading) == ["a", "d", "b"]

    run(scene)


def test_silent_streams_lose_their_turns_and_go_on_waiting_for_a_frame(monkeypatch):
    monkeypatch.setattr(doorway, "_LONGEST_WAIT_S", 600)

    async def scene(tasks, reading):
        while len(reading) < len(tasks):
            await asyncio.sleep(0.01)
        reading["a"].set_result(b"late")
        assert await tasks["a"] == b"late"

    run(scene)


def test_no_more_streams_begin_while_frames_wait_to_be_taken(monkeypatch):
    monkeypatch.setattr(doorway, "_TURN_S", 0)

    async def scene(tasks, reading):
        await asyncio.sleep(0.05)
        assert list(reading) == ["a"]

    run(scene, crowded=True)
