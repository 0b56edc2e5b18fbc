"""Protecting files through a server."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from sfumato.clients import Client, Frame, Options, Result, ServerInfo, ServiceError, StreamOptions
from sfumato.clients.files.protection import JPEG_QUALITY, Encoding
from sfumato.media.codec import encode_image, open_image
from sfumato.media.errors import InputError, LimitError
from sfumato.media.video import VideoFrame

# Faults of one picture. After any other, the remaining files would only fail in the same way.
_FILE_FAULTS = ("invalid_input", "over_limit", "expired", "internal")


class RemoteProtection:
    def __init__(self, client: Client, info: ServerInfo, options: Options) -> None:
        self._client, self._info, self._options = client, info, options
        build = (info.server_version, info.bundle_name, info.bundle_version, info.backend)
        self.models = repr((client.target, *build))

    def load(self, data: bytes) -> bytes:
        open_image(data, self._info.max_pixels)
        if len(data) > (limit := self._info.max_image_bytes):
            raise LimitError(f"the file has {len(data):,} bytes; the server's limit is {limit:,}")
        return data

    def still(self, loaded: bytes, encoding: Encoding, subject_id: str) -> Result:
        options = self._options_for(encoding, subject_id)
        with _file_faults():
            return self._client.protect(loaded, options)

    def video(
        self, frames: Iterable[VideoFrame], stream_id: bytes, subject_id: str
    ) -> Generator[Result, None, None]:
        encoding = "raw" if self._options.output == "frame" else "png"
        answers = self._client.stream(
            map(self._request, frames),
            self._options_for(encoding, subject_id),
            StreamOptions(stream_id=stream_id),
        )
        with _file_faults(), closing(answers):
            for answer in answers:
                if answer.result is None:
                    raise answer.error or ServiceError(f"a frame was {answer.status}")
                yield answer.result

    def _options_for(self, encoding: str, subject_id: str) -> Options:
        subject_id = subject_id or self._options.subject_id
        return replace(
            self._options, encoding=encoding, jpeg_quality=JPEG_QUALITY, subject_id=subject_id
        )

    def _request(self, frame: VideoFrame) -> Frame:
        """Raw pixels where they fit, so that the server sees just what an engine here would."""
        fits = frame.image.nbytes <= self._info.max_image_bytes
        image = frame.image if fits else encode_image(frame.image, "jpeg", JPEG_QUALITY)
        return Frame(image, timestamp_s=frame.shown.time_s)


@contextmanager
def _file_faults() -> Iterator[None]:
    try:
        yield
    except ServiceError as error:
        if error.reason not in _FILE_FAULTS:
            raise
        raise InputError(str(error)) from error
