"""What protects pictures for a run: an engine in this process, or a server."""

from collections.abc import Generator, Iterable
from typing import Any, Literal, Protocol, TypeAlias

from sfumato.media.video import VideoFrame

Result: TypeAlias = Any
"""A client's result or the pipeline's, which have the same `faces`, `frame` and `gallery_id`."""
Encoding = Literal["jpeg", "png"]
JPEG_QUALITY = 95


class Protection(Protocol):
    """InputError fails one file; any other error ends the run.

    Images in a result are pixels or, from a server, already in the form that will be written.

    Attributes:
        fingerprint: Changes whenever the same input and options could give another result.
        gallery_id: That of every result.
    """

    fingerprint: str
    gallery_id: str

    def load(self, data: bytes) -> Any:
        """Prepares an image file for `still`. Runs on another thread, a file ahead."""

    def still(self, loaded: Any, encoding: Encoding, subject_id: str) -> Result:
        """A `subject_id` that is not empty replaces the one in the options, here and in `video`."""

    def video(
        self, frames: Iterable[VideoFrame], stream_id: bytes, subject_id: str
    ) -> Generator[Result, None, None]:
        """One result for each frame, in order."""
