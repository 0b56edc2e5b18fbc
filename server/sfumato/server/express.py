"""A picture that has the engine to itself is decoded, run and encoded on the engine's thread.

Each change of thread passes through the event loop, wakes a core and leaves the pixels in another's
cache. That is worth it only while there is other work to overlap.
"""

import time
from collections.abc import Callable

from sfumato.pipeline import Result
from sfumato.server.metrics import Metrics
from sfumato.server.replies import Receipt, write_reply
from sfumato.server.requests import Order
from sfumato.server.runner import Process, Results, Run

_MOST_PIXELS, _MOST_JPEG_BYTES = 1920 * 1088, 1 << 20
_JPEG, _SCAN = b"\xff\xd8", b"\xff\xda"


def is_quick(order: Order) -> bool:
    """Whether its coding is sure to be brief, since that cannot pause for another caller.

    Each scan of a JPEG is a pass over all its pixels, and a thumbnail has one too.
    """
    (width, height), wishes = order.size, order.wishes
    if width * height > _MOST_PIXELS or wishes.encoding == "png" or wishes.options.refines_faces:
        return False
    if order.form != "file":
        return True
    if len(order.content) > _MOST_JPEG_BYTES:
        return False
    file = bytes(order.content)
    return file.startswith(_JPEG) and file.count(_SCAN) <= 2


class Express(Run):
    """It leaves the reply to an encoder if `others_wait` for the engine by then."""

    def __init__(
        self, order: Order, receipt: Receipt, metrics: Metrics, others_wait: Callable[[], bool]
    ) -> None:
        super().__init__([])
        self._order = order
        self._receipt = receipt
        self._metrics = metrics
        self._others_wait = others_wait

    def _work(self, process: Process) -> Results:
        began_at = time.perf_counter()
        job = self._order.decode()
        self.coding_ms = 1000 * (time.perf_counter() - began_at)
        self._receipt.decoded(job.image.shape, self.coding_ms)
        (result,) = process([job], self._pause)
        if isinstance(result, Result) and self.wanted and not self._others_wait():
            began_at = time.perf_counter()
            self.reply = write_reply(result, self._receipt, self._metrics)
            self.coding_ms += 1000 * (time.perf_counter() - began_at)
        return [result]
