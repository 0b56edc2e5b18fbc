"""Image in, protected image out."""

from sfumato.pipeline.engine import Engine
from sfumato.pipeline.errors import InputError, LimitError, UnsupportedError
from sfumato.pipeline.job import Job
from sfumato.pipeline.options import Background, Mode, Options, Output
from sfumato.pipeline.protector import Protector
from sfumato.pipeline.results import Face, Reason, Result, Status
from sfumato.pipeline.tracking import Stream

__all__ = [
    "Background",
    "Engine",
    "Face",
    "InputError",
    "Job",
    "LimitError",
    "Mode",
    "Options",
    "Output",
    "Protector",
    "Reason",
    "Result",
    "Status",
    "Stream",
    "UnsupportedError",
]
