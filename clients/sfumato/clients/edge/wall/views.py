"""The cameras' state as JSON. A picture is given as a path that changes when the picture does."""

from collections.abc import Sequence
from typing import Any

from sfumato.clients.edge.preview import LATEST_VISITS
from sfumato.clients.edge.status import Status
from sfumato.clients.edge.visit_log import TimedVisit


def reasons(statuses: Sequence[Status]) -> list[dict[str, str]]:
    return [
        {"camera": status.session.plan.name, "state": trouble.state, "cause": trouble.cause}
        for status in statuses
        for trouble in status.troubles()
        if trouble.is_fault
    ]


def overview(statuses: Sequence[Status]) -> dict[str, Any]:
    visits = [timed for status in statuses for timed in status.session.preview.visits.values()]
    visits.sort(key=lambda timed: timed.last_at, reverse=True)
    return {
        "cameras": [_camera(index, status) for index, status in enumerate(statuses)],
        "visits": list(map(_visit, visits[:LATEST_VISITS])),
    }


def current_frame(status: Status) -> tuple[int, bytes] | None:
    """None during an outage, when the last frame would pass for the scene as it is."""
    session = status.session
    flowing = session.source.up and session.server_up and not status.ended
    return session.preview.frame if flowing else None


def _camera(index: int, status: Status) -> dict[str, Any]:
    session, frame = status.session, current_frame(status)
    meter, delivery = session.meter, session.delivery
    rate = meter.rate
    return {
        "name": session.plan.name,
        "mode": session.plan.options.mode,
        "troubles": [trouble._asdict() for trouble in status.troubles()],
        "frame": frame and f"frames/{index}?number={frame[0]}",
        "withheld": session.preview.withheld,
        "frames_per_s": round(rate, 1),
        "delay_s": round(meter.delay_s, 3) if rate else None,
        "frames": meter.counts["frames"],
        "frames_lost": meter.dropped + meter.counts["failed"],
        "gaps": session.gaps.count,
        "gaps_s": round(session.gaps.total_s, 1),
        "webhook": delivery
        and {
            "delivered": delivery.delivered,
            "waiting": len(delivery.spool.waiting()),
            "lost": delivery.spool.dropped,
        },
    }


def _visit(timed: TimedVisit) -> dict[str, Any]:
    crop = timed.visit.crop and f"crops/{timed.id}?frames={timed.visit.frames}"
    return {"id": timed.id, **timed.fields, "crop": crop}
