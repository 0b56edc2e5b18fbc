"""The blocking client."""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, Self

import grpc
import numpy as np

from sfumato.clients.connection import Attempts, Connection, Tls
from sfumato.clients.errors import UnavailableError
from sfumato.clients.ledger import TICK_S, Ledger, prepare
from sfumato.clients.requests import (
    Frame,
    Options,
    Picture,
    StreamOptions,
    info_request,
    still_request,
)
from sfumato.clients.results import Answer, Result, ServerInfo, Visit, read_info, read_result
from sfumato.v1 import sfumato_pb2 as pb
from sfumato.v1.sfumato_pb2_grpc import SfumatoServiceStub

# A source that is stuck in a read must not hold up a caller who has left.
_SOURCE_EXIT_S = 2.0


class Client(Connection):
    """A connection to a server. Threads may share it. Failures raise `ServiceError`."""

    def _open(self, tls: Tls | None) -> None:
        self._grpc = self._channel(grpc, tls)
        self._stub = SfumatoServiceStub(self._grpc)

    def info(self, options: Options | None = None) -> ServerInfo:
        """With `options`, it gives their `gallery_id`, or raises what every picture would meet."""
        return read_info(self._call(self._stub.GetServerInfo, info_request(options), None))

    def protect(
        self,
        image: Picture,
        options: Options | None = None,
        *,
        landmarks_xy: np.ndarray | None = None,
        aligned: bool = False,
        timeout_s: float | None = None,
    ) -> Result:
        """Protects one still. `landmarks_xy` and `aligned` are as in `Frame`."""
        request = still_request(Frame(image, landmarks_xy=landmarks_xy, aligned=aligned), options)
        return read_result(self._call(self._stub.Protect, request, timeout_s).result)

    def stream(
        self,
        frames: Iterable[Frame | Picture],
        options: Options | None = None,
        delivery: StreamOptions | None = None,
        *,
        on_visit: Callable[[Visit], None] | None = None,
    ) -> Generator[Answer, None, None]:
        """Yields exactly one answer for each frame taken from `frames`, in order.

        `frames` is read on another thread. If it raises, or the client gives up on the server,
        the frames taken so far are answered and then the error is raised. Close the generator to
        stop early.

        `on_visit` asks for visits. It is called on the caller's thread, between answers.
        """
        ledger = Ledger(options, delivery, visits=on_visit is not None)
        return _Stream(self, ledger).answers(iter(frames), on_visit)

    def close(self) -> None:
        self._grpc.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, method: Callable[..., Any], request: object, timeout_s: float | None) -> Any:
        attempts = Attempts(self, self._timeout_s if timeout_s is None else timeout_s)
        while True:
            try:
                response = method(request, timeout=attempts.remaining_s, metadata=self._metadata)
            except grpc.RpcError as error:
                time.sleep(attempts.delay_after(error))
            else:
                attempts.succeed()
                return response


class _Stream:
    """Drives a ledger with three threads: the source's, the link's and gRPC's writer."""

    def __init__(self, client: Client, ledger: Ledger) -> None:
        self._client = client
        self._ledger = ledger
        self._changed = threading.Condition()
        self._closed = False
        self._call: Any = None

    def answers(
        self, frames: Iterator[Frame | Picture], on_visit: Callable[[Visit], None] | None
    ) -> Generator[Answer, None, None]:
        source = threading.Thread(target=self._read_source, args=(frames,), daemon=True)
        source.start()
        threading.Thread(target=self._keep_link, daemon=True).start()
        try:
            while (answer := self._next_answer()) is not None:
                if isinstance(answer, Answer):
                    yield answer
                elif on_visit:
                    on_visit(answer)
        finally:
            with self._changed:
                self._closed = True
                # A call that is fully answered ends by itself, and cleanly.
                if self._call is not None and not self._ledger.finished:
                    self._call.cancel()
                self._changed.notify_all()
            source.join(_SOURCE_EXIT_S)
        if self._ledger.failure is not None:
            raise self._ledger.failure

    def _next_answer(self) -> Answer | Visit | None:
        with self._changed:
            while (answer := self._ledger.take_answer()) is None and not self._ledger.finished:
                if self._ledger.silent_s > self._client._timeout_s:
                    self._call.cancel()
                self._changed.wait(TICK_S)
            self._changed.notify_all()
            return answer

    def _read_source(self, frames: Iterator[Frame | Picture]) -> None:
        failure = None
        try:
            for index, item in enumerate(frames):
                entry = prepare(item, index)
                with self._changed:
                    self._ledger.add(entry)
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: self._closed or self._ledger.wants_frame)
                    if self._closed or self._ledger.failure:
                        break
        except BaseException as error:
            failure = error
        with self._changed:
            self._ledger.end_input(failure)
            self._changed.notify_all()

    def _keep_link(self) -> None:
        attempts = Attempts(self._client)
        try:
            while not (self._closed or self._ledger.all_answered):
                try:
                    self._exchange(attempts)
                except (grpc.RpcError, UnavailableError) as error:
                    delay_s = 0.0 if self._closed else attempts.delay_after(error)
                    with self._changed:
                        self._changed.wait_for(lambda: self._closed, delay_s)
        except Exception as error:
            with self._changed:
                self._ledger.give_up(error)
                self._changed.notify_all()

    def _exchange(self, attempts: Attempts) -> None:
        client, ledger = self._client, self._ledger
        info = client._stub.GetServerInfo(
            pb.GetServerInfoRequest(), timeout=client._timeout_s, metadata=client._metadata
        )
        attempts.connect()
        with self._changed:
            if self._closed:
                return
            ledger.connect(info.limits.max_image_bytes)
            requests = self._requests(ledger.connection)
            call = self._call = client._stub.ProtectStream(requests, metadata=client._metadata)
        try:
            for response in call:
                with self._changed:
                    if ledger.receive(response):
                        attempts.succeed()
                    self._changed.notify_all()
        finally:
            call.cancel()
            with self._changed:
                self._call = None
                attempts.disconnect(idle=not ledger.silent_s)
                ledger.disconnect()
                self._changed.notify_all()
        if not ledger.all_answered:
            raise UnavailableError("the server ended the stream early")

    def _requests(self, connection: int) -> Iterator[pb.ProtectStreamRequest]:
        while True:
            with self._changed:
                if self._call is None or self._ledger.connection != connection:
                    return
                if (request := self._ledger.take_request()) is None:
                    if self._ledger.all_sent:
                        self._changed.notify_all()
                        return
                    self._changed.wait()
                    continue
            yield request
