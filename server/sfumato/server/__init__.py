"""The server. `sfumato serve` runs it as a process, and `local_server` inside yours."""

from sfumato.server.local import local_server
from sfumato.server.server import Server
from sfumato.server.settings import Settings

__all__ = ["Server", "Settings", "local_server"]
