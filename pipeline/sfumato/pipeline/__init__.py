"""Image in, protected image out.

The engine loads on first use, so that the options and errors can be imported without it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sfumato.pipeline.errors import InputError, LimitError, UnsupportedError
from sfumato.pipeline.options import Background, Cover, Effort, Mask, Mode, Options, Output

if TYPE_CHECKING:
    from sfumato.pipeline.engine import Engine
    from sfumato.pipeline.job import Job
    from sfumato.pipeline.protector import Protector
    from sfumato.pipeline.results import Face, Reason, Result, Status, Visit
    from sfumato.pipeline.track.stream import Stream

__all__ = [
    "Background",
    "Cover",
    "Effort",
    "Engine",
    "Face",
    "InputError",
    "Job",
    "LimitError",
    "Mask",
    "Mode",
    "Options",
    "Output",
    "Protector",
    "Reason",
    "Result",
    "Status",
    "Stream",
    "UnsupportedError",
    "Visit",
]
_MODULES = {"Engine": "engine", "Job": "job", "Protector": "protector", "Stream": "track.stream"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'results')}"), name)
