"""The messages that wait for a webhook: a file for each, so that they outlast the process."""

import math
import re
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sfumato.clients.edge.plan import Note
from sfumato.clients.edge.storage import write_whole
from sfumato.clients.text import timestamp

_NAME = re.compile(r"(?P<unfinished>\.)?(?P<ns>\d{1,20})-(?P<id>msg_[0-9a-f]{32})\.json")
_BLOCK_BYTES = 4096  # the least that a file takes


@dataclass(eq=False)
class Message:
    """
    Attributes:
        queued_at: In seconds since 1970.
        size: The bytes that count against the spool's limit.
        body: `None` if the file holds it all.
        due_at, delay_s, fault: Kept by the sender. `due_at` is by `time.monotonic`.
    """

    id: str
    path: Path
    queued_at: float
    size: int
    body: bytes | None = field(default=None, repr=False)
    due_at: float = field(default_factory=time.monotonic)
    delay_s: float = 0.0
    fault: str | None = None

    def read(self) -> bytes:
        return self.body or self.path.read_bytes()


class Spool:
    """Past `max_bytes`, the oldest messages go. Any thread may use it.

    Attributes:
        fault: Why a message is only in memory, or the folder was not read.
        dropped: How many messages went undelivered.
    """

    def __init__(self, folder: Path, max_bytes: float, note: Note) -> None:
        self._folder, self._max_bytes, self._note = folder, max_bytes, note
        self._messages: dict[str, Message] = {}
        self._lock = threading.RLock()
        self._bytes = self.dropped = 0
        self.fault: str | None = None

    def waiting(self) -> list[Message]:
        """The oldest first."""
        with self._lock:
            return list(self._messages.values())

    def load(self) -> None:
        """Takes up what an earlier process left. Other files in the folder are left alone."""
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            for path in sorted(self._folder.iterdir()):
                if not (name := _NAME.fullmatch(path.name)):
                    continue
                if name["unfinished"]:
                    path.unlink()
                else:
                    size = _on_disk(path.stat().st_size)
                    self._make_room(size)
                    self._add(Message(name["id"], path, int(name["ns"]) / 1e9, size))
        except OSError as error:
            self._fail(error)

    def put(self, body: bytes, stored: bytes) -> None:
        """`stored` is as much of `body` as may be on the disk. It is what a restart finds."""
        now_ns, message_id = time.time_ns(), f"msg_{uuid.uuid4().hex}"
        path = self._folder / f"{now_ns:020}-{message_id}.json"
        message = Message(message_id, path, now_ns / 1e9, _on_disk(len(body)), body)
        self._make_room(message.size)
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            write_whole(path, stored, durable=True)
        except OSError as error:
            self._fail(error)
        else:
            message.body, self.fault = None if stored == body else body, None
        self._add(message)

    def remove(self, message: Message) -> None:
        with self._lock:
            if self._messages.pop(message.id, None):
                self._bytes -= message.size
        with suppress(OSError):  # a file that stays is only delivered again
            message.path.unlink()

    def _add(self, message: Message) -> None:
        with self._lock:
            self._messages[message.id] = message
            self._bytes += message.size

    def _make_room(self, size: int) -> None:
        with self._lock:
            while self._messages and self._bytes + size > self._max_bytes:
                self.remove(oldest := next(iter(self._messages.values())))
                self.dropped += 1
                self._note(f"the spool is full: lost the visit of {timestamp(oldest.queued_at)}")

    def _fail(self, error: OSError) -> None:
        fault = f"cannot write {self._folder}: {error.strerror}"
        if fault != self.fault:
            self._note(f"{fault}; visits wait in memory")
        self.fault = fault


def _on_disk(size: int) -> int:
    return math.ceil(size / _BLOCK_BYTES) * _BLOCK_BYTES
