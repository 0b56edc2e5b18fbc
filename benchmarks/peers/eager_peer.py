"""The same bundle in eager torch on the CPU, with every stage on every frame and no transport."""

import asyncio

from harness import arguments, measure, protect_jpeg

from sfumato.benchmarks.speed.load import Answer
from sfumato.pipeline import Engine


class EagerLink:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._jpeg = engine, b""

    async def send(self, jpeg: bytes) -> None:
        self._jpeg = jpeg

    async def receive(self) -> Answer:
        # A still has no track, so nothing is reused from the frame before.
        return protect_jpeg(self._engine, self._jpeg, stream=None)[1]


if __name__ == "__main__":
    given = arguments()
    with Engine(given.bundle, "torch") as engine:
        asyncio.run(measure(EagerLink(engine), given))
