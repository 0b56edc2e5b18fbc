import asyncio
import time
from functools import partial

import pytest

from sfumato.server.turnstile import Turnstile


class Calls:
    """Reads that hold the loop for a while once their requests have arrived, as gRPC's do."""

    def __init__(self):
        self.gate, self.arrivals, self.tasks, self.copied = Turnstile(), {}, {}, []

    async def begin(self, names, first=True):
        async def call(name):
            return await self.gate.read(partial(self._read, name), first)

        self.tasks |= {name: asyncio.create_task(call(name)) for name in names}
        await asyncio.sleep(0)

    def arrive(self, names):
        for name in names:
            self.arrivals[name].set_result(name.encode())

    async def _read(self, name):
        self.arrivals[name] = asyncio.Future()
        data = await self.arrivals[name]
        time.sleep(0.01)
        self.copied.append(name)
        return data


def run(scene):
    asyncio.run(asyncio.wait_for(scene(Calls()), 60))


def test_the_loop_rests_after_each_copy_and_new_streams_go_first():
    async def scene(calls):
        await calls.begin("abc", first=False)
        await calls.begin("xy")
        calls.arrive("abcxy")
        seen = set()
        while len(calls.copied) < 5:
            seen.add(len(calls.copied))
            await asyncio.sleep(0)
        assert seen == {0, 1, 2, 3, 4} and calls.copied == list("ayxbc")
        assert [await calls.tasks[name] for name in "ay"] == [b"a", b"y"]

    run(scene)


def test_silent_streams_keep_nobody_waiting_and_can_be_cancelled():
    async def scene(calls):
        await calls.begin("abc")
        calls.arrive("c")
        assert await calls.tasks["c"] == b"c"
        calls.tasks["a"].cancel()
        calls.arrivals["b"].set_exception(OSError())
        with pytest.raises(OSError):
            await calls.tasks["b"]
        assert calls.tasks["a"].cancelled() and calls.copied == ["c"]

    run(scene)


def test_a_call_that_leaves_the_line_still_takes_its_request_and_the_line_moves_on():
    async def scene(calls):
        await calls.begin("abc", first=False)
        calls.arrive("abc")
        await asyncio.sleep(0)
        calls.tasks["b"].cancel()
        assert await calls.tasks["c"] == b"c"
        assert calls.tasks["b"].cancelled() and sorted(calls.copied) == list("abc")

    run(scene)
