"""Text for people, which may hold file names or a server's words."""


def printable(text: object) -> str:
    """Spells out control characters and the undecodable bytes of a file name."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
