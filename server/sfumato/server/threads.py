"""Work that leaves the event loop."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sfumato.runtime.errors import BackendError
from sfumato.server.refusals import refusal_for


class Threads(ThreadPoolExecutor):
    def start(self, task: Callable[[], Any], then: Callable[[Any, float], None]) -> None:
        """Calls `then` on the loop with the task's value, Refusal or BackendError, and its ms."""
        loop = asyncio.get_running_loop()

        def timed() -> None:
            start = time.perf_counter()
            try:
                value = task()
            except BackendError as error:
                value = error
            except Exception as error:
                value = refusal_for(error)
            loop.call_soon_threadsafe(then, value, 1000 * (time.perf_counter() - start))

        self.submit(timed)
