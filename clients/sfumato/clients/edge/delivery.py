"""Getting a camera's visits to its webhook, at least once, on a thread of their own."""

import base64
import threading
import time
from typing import Self

from sfumato.clients.edge.plan import Note, Plan, Webhook
from sfumato.clients.edge.spool import Message, Spool
from sfumato.clients.edge.visit_log import TimedVisit
from sfumato.clients.edge.webhook import WebhookError, message_body, post
from sfumato.clients.text import counted

_RETRY_S, _LONGEST_DELAY_S = 2.0, 60.0
_TICK_S = 0.05


class Delivery:
    """Sends while it is entered.

    A message that the receiver refuses waits longer each time, so that it holds up no other.
    """

    def __init__(self, plan: Plan, webhook: Webhook, note: Note) -> None:
        self._plan, self._webhook, self._note = plan, webhook, note
        self.spool = Spool(webhook.spool, webhook.spool_bytes, note)
        self.delivered = 0
        self._logged: str | None = None
        self._stop, self._changed = threading.Event(), threading.Event()

    @property
    def fault(self) -> str | None:
        """Why a message that still waits was not taken, or would not outlast the process."""
        faults = (message.fault for message in self.spool.waiting())
        return next(filter(None, faults), self.spool.fault)

    @property
    def behind_s(self) -> float:
        """How long the oldest message has waited."""
        return max((time.time() - each.queued_at for each in self.spool.waiting()[:1]), default=0)

    def __enter__(self) -> Self:
        self.spool.load()
        threading.Thread(target=self._run, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._changed.set()
        if waiting := self.spool.waiting():
            self._note(f"{counted(len(waiting), 'visit')} not yet delivered to the webhook")

    def put(self, timed: TimedVisit) -> None:
        def body(crop: str | None) -> bytes:
            kind = "visit.ended" if timed.visit.final else "visit.ongoing"
            return message_body(kind, timed.last_at, {"id": timed.id, **timed.fields, "crop": crop})

        crop = timed.visit.crop
        whole = body(base64.b64encode(crop.data).decode() if crop else None)
        self.spool.put(whole, whole if self._plan.hides_faces else body(None))
        self._changed.set()

    def wait(self, deadline: float) -> None:
        """Until all is delivered, or until then by `time.monotonic`."""
        while self.spool.waiting() and time.monotonic() < deadline:
            time.sleep(_TICK_S)

    def _run(self) -> None:
        while not self._stop.is_set():
            message = min(self.spool.waiting(), key=lambda each: each.due_at, default=None)
            if message is None or message.due_at > time.monotonic():
                self._changed.wait(message.due_at - time.monotonic() if message else None)
                self._changed.clear()
            elif not self._send(message):
                self._stop.wait(_RETRY_S)

    def _send(self, message: Message) -> bool:
        try:
            post(self._webhook, message.id, message.read())
            self.delivered += 1
        except FileNotFoundError:
            pass  # someone deleted it, or the spool was full
        except WebhookError as error:
            return self._fail(message, str(error), put_off=error.answered)
        except (OSError, UnicodeDecodeError):
            return self._fail(message, f"cannot read {message.path}", put_off=True)
        self.spool.remove(message)
        if self._logged and not self.fault:
            self._logged = None
            self._note("the webhook is back")
        return True

    def _fail(self, message: Message, fault: str, put_off: bool) -> bool:
        if fault != self._logged:
            self._note(f"{fault}; retrying")
        message.fault = self._logged = fault
        if put_off:
            message.delay_s = min(max(2 * message.delay_s, _RETRY_S), _LONGEST_DELAY_S)
            message.due_at = time.monotonic() + message.delay_s
        return False
