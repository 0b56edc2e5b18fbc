"""Runs a stage over many faces, so that one face's fault stays its own."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from sfumato.runtime.errors import ModelError

T = TypeVar("T")
_log = logging.getLogger(__name__)


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def run_isolated(stage: Callable[[Sequence[T]], None], items: Sequence[T], size: int) -> None:
    """Run `stage` in batches, and a failed batch again one by one.

    A stage stores its results on the items. An item that fails alone is left without any.
    """
    for batch in chunks(items, size):
        try:
            stage(batch)
        except ModelError as error:
            if len(batch) > 1:
                run_isolated(stage, batch, 1)
            else:
                _log.warning("a face is masked because %s", error)
