import asyncio
import threading

import pytest

from sfumato.server import copying


@pytest.mark.parametrize(("slow_s", "aside"), [(600, False), (0, True)])
def test_only_a_request_that_was_slow_to_arrive_is_copied_on_a_thread(monkeypatch, slow_s, aside):
    monkeypatch.setattr(copying, "_SLOW_ARRIVAL_S", slow_s)

    async def read():
        await asyncio.sleep(0)
        return threading.get_ident()

    assert (asyncio.run(copying.read_aside(read)) != threading.get_ident()) == aside


def test_a_fault_on_the_thread_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(copying, "_SLOW_ARRIVAL_S", 0)

    async def read():
        await asyncio.sleep(0)
        raise PermissionError

    with pytest.raises(PermissionError):
        asyncio.run(copying.read_aside(read))
