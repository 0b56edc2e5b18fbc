"""HLS over https. FFmpeg follows the playlist, and Python fetches each file, checking its host."""

import errno
import ssl
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.client import HTTPException
from io import BytesIO
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

import av
from av.container import InputContainer

from sfumato.media.network import CertificateError, Trust

_MAX_FILE_BYTES = 2**28


@contextmanager
def opened_playlist(
    url: str, trust: Trust, options: dict[str, str], timeout_s: float
) -> Iterator[InputContainer]:
    fetcher = _Fetcher(url, trust, timeout_s)
    try:
        with av.open(
            fetcher.start_url(),
            "r",
            "hls",
            container_options=options | {"http_persistent": "0", "http_multiple": "0"},
            timeout=timeout_s,
            metadata_errors="replace",
            io_open=fetcher.open,
        ) as container:
            yield container
    finally:
        if fetcher.fault:
            raise fetcher.fault from None


class _Fetcher:
    """After a fault every file is empty, which ends the stream. PyAV would print an exception."""

    def __init__(self, url: str, trust: Trust, timeout_s: float) -> None:
        parts = urlsplit(url)
        parts, user = parts._replace(netloc=parts.netloc.rpartition("@")[2]), parts
        passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
        if user.username is not None:
            login = unquote(user.username), unquote(user.password or "")
            passwords.add_password(None, f"https://{parts.netloc}", *login)
        # Built by hand, so that it knows neither proxies nor any scheme but https.
        self._opener = urllib.request.OpenerDirector()
        for handler in (
            urllib.request.HTTPSHandler(context=trust.context()),
            urllib.request.UnknownHandler(),
            urllib.request.HTTPCookieProcessor(),
            urllib.request.HTTPRedirectHandler(),
            urllib.request.HTTPBasicAuthHandler(passwords),
            urllib.request.HTTPDigestAuthHandler(passwords),
            urllib.request.HTTPDefaultErrorHandler(),
            urllib.request.HTTPErrorProcessor(),
        ):
            self._opener.add_handler(handler)
        self._url, self._timeout_s = parts.geturl(), timeout_s
        self.fault: OSError | None = None

    def start_url(self) -> str:
        """Where the playlist is after any redirection, since the names in it start from there."""
        return self._fetch(self._url, {})[1]

    def open(self, url: str, flags: int, options: dict[str, str]) -> BytesIO:
        headers = {}
        if "end_offset" in options:
            headers["Range"] = f"bytes={options['offset']}-{int(options['end_offset']) - 1}"
        return BytesIO(b"" if self.fault else self._fetch(url, headers)[0])

    def _fetch(self, url: str, headers: dict[str, str]) -> tuple[bytes, str]:
        if not url.startswith("https:"):
            self.fault = OSError(
                errno.EACCES, "its playlist names a file whose certificate cannot be checked"
            )
            return b"", url
        try:
            request = urllib.request.Request(url, headers=headers)
            with self._opener.open(request, timeout=self._timeout_s) as response:
                return response.read(_MAX_FILE_BYTES), response.url
        except HTTPError as error:
            # A live playlist may list segments that are gaps, or that have just been deleted.
            if error.code != HTTPStatus.NOT_FOUND or url == self._url:
                self.fault = OSError(errno.EIO, f"the server answers {error.code}")
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, ssl.SSLCertVerificationError):
                self.fault = CertificateError(cause)
            else:
                self.fault = OSError(
                    errno.EIO,
                    getattr(cause, "strerror", None) or "a file of its playlist cannot be fetched",
                )
        return b"", url
