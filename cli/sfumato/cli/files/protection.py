"""What protects pictures for a run: an engine in this process, or a server."""

from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from sfumato.media.video import VideoFrame

if TYPE_CHECKING:
    from sfumato import clients
    from sfumato.pipeline import results

Result: TypeAlias = "results.Result | clients.Result"
Encoding = Literal["jpeg", "png"]
JPEG_QUALITY = 95


class Protection(Protocol):
    """InputError and ModelError fail one file; any other error ends the run.

    Images in a result are pixels or, from a server, already in the form that will be written.

    Attributes:
        models: Changes whenever the same input and options could give another result.
    """

    models: str

    def load(self, data: bytes) -> Any:
        """Prepares an image file for `still`. Runs on another thread, a file ahead."""

    def still(self, loaded: Any, encoding: Encoding) -> Result: ...

    def video(
        self, frames: Iterable[VideoFrame], stream_id: bytes
    ) -> Generator[Result, None, None]:
        """One result for each frame, in order."""
