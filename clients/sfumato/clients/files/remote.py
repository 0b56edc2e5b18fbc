"""Protecting files through a server."""

import secrets
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain

from sfumato.clients import Client, Frame, Options, Result, ServerInfo, ServiceError, StreamOptions
from sfumato.clients.files.protection import JPEG_QUALITY, Encoding
from sfumato.media.codec import encode_image, open_image
from sfumato.media.errors import InputError, LimitError
from sfumato.media.video import VideoFrame

# Faults of one picture. After any other, the remaining files would only fail in the same way.
_FILE_FAULTS = ("invalid_input", "over_limit", "expired", "internal")


class RemoteProtection:
    def __init__(self, client: Client, info: ServerInfo, options: Options) -> None:
        """`info` is the server's answer to these options."""
        self._client, self._info = client, info
        # A server that is restarted in mid-run may have another secret.
        self._options = replace(options, gallery_id=info.gallery_id or options.gallery_id)
        if options.gallery_id and not info.gallery_id:
            raise InputError("this server cannot check a gallery id: upgrade it")
        # Of a server that gives no fingerprint, nothing is known to be as it was.
        self.fingerprint = f"{info.fingerprint or secrets.token_hex()} {info.max_image_bytes}"
        self.gallery_id = info.gallery_id

    def load(self, data: bytes) -> bytes:
        open_image(data, self._info.max_pixels)
        if len(data) > (limit := self._info.max_image_bytes):
            raise LimitError(
                f"the file has {len(data):,} bytes, and the server takes {limit:,}: raise its "
                "--max-image-bytes"
            )
        return data

    def still(self, loaded: bytes, encoding: Encoding, subject_id: str) -> Result:
        options = self._options_for(encoding, subject_id)
        with _file_faults():
            return self._client.protect(loaded, options)

    def video(
        self, frames: Iterable[VideoFrame], stream_id: bytes, subject_id: str
    ) -> Generator[Result, None, None]:
        first = next(frames := iter(frames))
        whole = "raw" if self._fits_raw(first) else "jpeg"
        encoding = whole if self._options.output == "frame" else "png"
        answers = self._client.stream(
            map(self._request, chain([first], frames)),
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
        fits = self._fits_raw(frame)
        image = frame.image if fits else encode_image(frame.image, "jpeg", JPEG_QUALITY)
        return Frame(image, timestamp_s=frame.shown.time_s, wraps=frame.shown.wraps)

    def _fits_raw(self, frame: VideoFrame) -> bool:
        """The server has one limit for the pixels that it takes and those that it returns."""
        return frame.image.nbytes <= self._info.max_image_bytes


@contextmanager
def _file_faults() -> Iterator[None]:
    try:
        yield
    except ServiceError as error:
        if error.reason not in _FILE_FAULTS:
            raise
        raise InputError(str(error)) from error
