"""What later stages keep for a track from one frame to the next."""

from typing import Any, TypeVar

T = TypeVar("T")


class Memory(dict[type, Any]):
    """At most one frozen value of each type. The track owns it, and drops it when it is let go."""

    def keep(self, value: T) -> T:
        self[type(value)] = value
        return value

    def recall(self, kind: type[T]) -> T | None:
        return self.get(kind)
