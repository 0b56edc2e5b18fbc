"""Text for people, which may hold file names or a server's words."""

from datetime import UTC, datetime


def printable(text: object) -> str:
    """Spells out control characters and the undecodable bytes of a file name."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def timestamp(unix_s: float) -> str:
    """Such as 2026-01-05T09:30:01.200Z."""
    moment = datetime.fromtimestamp(round(unix_s, 3), UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def file_stamp(unix_s: float) -> str:
    """Such as 20260105T093001, in UTC."""
    return f"{datetime.fromtimestamp(round(unix_s, 3), UTC):%Y%m%dT%H%M%S}"
