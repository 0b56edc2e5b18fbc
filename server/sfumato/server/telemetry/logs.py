"""One JSON object a line. The message names the event, and `extra={"facts": ...}` adds to it."""

import json
import logging
import traceback
from datetime import UTC, datetime

from sfumato.runtime.errors import BackendError, ModelError


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "event": record.getMessage(),
            **getattr(record, "facts", {}),
        }
        if record.exc_info and (error := record.exc_info[1]) is not None:
            line["error"] = type(error).__name__
            frames = traceback.extract_tb(error.__traceback__)
            line["where"] = [f"{frame.filename}:{frame.lineno}" for frame in frames]
            # Other libraries' messages can quote their arguments: pixels, embeddings or keys.
            if isinstance(error, BackendError | ModelError):
                line["message"] = str(error)
        return json.dumps(line, default=str)


def log_as_json(level: str) -> None:
    """Sends the process's logs and warnings to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    # Libraries stay at warnings: Pillow's debug records quote EXIF data.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("sfumato").setLevel(level.upper())
    logging.captureWarnings(True)
