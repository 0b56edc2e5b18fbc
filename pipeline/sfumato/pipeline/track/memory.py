"""What later stages keep for a track, or for a scene, from one frame to the next."""

from typing import Any, TypeVar

T = TypeVar("T")


class Memory(dict[type, Any]):
    """At most one frozen value of each type. It is dropped with its track, or at a cut."""

    def keep(self, value: T) -> T:
        self[type(value)] = value
        return value

    def recall(self, kind: type[T]) -> T | None:
        return self.get(kind)
