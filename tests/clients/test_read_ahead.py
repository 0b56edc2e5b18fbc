import threading
from itertools import count

import pytest

from sfumato.clients.files.read_ahead import read_ahead


def test_items_come_in_order_and_then_the_error():
    def items():
        yield from (None, 1, KeyError())
        raise ValueError("spent")

    got = []
    with pytest.raises(ValueError, match="spent"), read_ahead(items()) as ahead:
        got.extend(ahead)
    assert [type(item) for item in got] == [type(None), int, KeyError]


def test_leaving_early_ends_the_thread_after_a_bounded_lead():
    source, threads = count(), set(threading.enumerate())
    with read_ahead(source, depth=2) as ahead:
        assert next(ahead) == 0
    assert next(source) <= 4
    assert set(threading.enumerate()) <= threads
