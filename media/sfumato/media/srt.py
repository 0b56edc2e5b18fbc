"""SRT through the system's libsrt, since PyAV's wheels are built without it."""

import atexit
import ctypes
import ctypes.util
import errno
import socket
import struct
import sys
import threading
import time
from functools import cache
from typing import Self
from urllib.parse import unquote, urlsplit

MESSAGE_BYTES = 1316  # seven packets of MPEG-TS
_LARGEST_MESSAGE_BYTES = 1456
_POLL_S, _LEAVE_S = 0.05, 2.0
# The numbers of SRT_SOCKOPT.
_RCVSYN, _SNDTIMEO, _RCVTIMEO, _SNDDATA, _CONNTIMEO, _PEERLATENCY = 2, 13, 14, 19, 36, 44
_TEXTS = {"passphrase": 26, "streamid": 46}
# With what a URL's value is divided by: as in FFmpeg, its latencies are in microseconds.
_NUMBERS = {
    "latency": (23, 1000),
    "rcvlatency": (43, 1000),
    "peerlatency": (_PEERLATENCY, 1000),
    "pbkeylen": (27, 1),
    "pkt_size": (49, 1),
}
_EXITING = threading.Event()
_OPEN: set["Link"] = set()


def check_url(url: str) -> None:
    """Raises OSError if no attempt to open the URL could succeed."""
    _parsed(url)
    _library()


class Link:
    """One connection, as a file for PyAV. Faults are OSErrors that hold no part of the URL."""

    def __init__(self, url: str, timeout_s: float) -> None:
        host, port, listens, options = _parsed(url)
        family, *_, place = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
        address = _sockaddr(family, str(place[0]), port)
        self._srt, self._timeout_s, self._unread = _library(), timeout_s, b""
        self._socket = self._checked(self._srt.srt_create_socket())
        _OPEN.add(self)
        try:
            if _EXITING.is_set():
                raise OSError(errno.ECANCELED, "the program is ending")
            waits = dict.fromkeys((_SNDTIMEO, _RCVTIMEO, _CONNTIMEO), _int(timeout_s * 1000))
            for option, value in (waits | options).items():
                self._set(option, value)
            if listens:
                self._accept(address)
            elif self._srt.srt_connect(self._socket, address, len(address)) < 0:
                reason = self._srt.srt_getrejectreason(self._socket)
                raise OSError(errno.ECONNREFUSED, self._srt.srt_rejectreason_str(reason).decode())
        except OSError:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.interrupt()
        _OPEN.discard(self)

    def interrupt(self) -> None:
        """Closes the socket, so that a thread which waits on it comes back."""
        self._srt.srt_close(self._socket)

    def read(self, size: int) -> bytes:
        """Empty once the link has broken, or has been silent for the timeout."""
        if not self._unread:
            message = ctypes.create_string_buffer(_LARGEST_MESSAGE_BYTES)
            length = self._srt.srt_recvmsg(self._socket, message, len(message))
            self._unread = message.raw[: max(0, length)]
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def write(self, data: bytes) -> None:
        """Takes up to `MESSAGE_BYTES`."""
        self._checked(self._srt.srt_send(self._socket, data, len(data)))

    def drain(self) -> None:
        """Waits until the peer has played what was written. Closing would discard it."""
        give_up_at = time.monotonic() + self._timeout_s
        while self._get(_SNDDATA) and time.monotonic() < give_up_at:
            time.sleep(_POLL_S)
        time.sleep(self._get(_PEERLATENCY) / 1000 + _POLL_S)

    def _accept(self, address: bytes) -> None:
        listener, give_up_at = self._socket, time.monotonic() + self._timeout_s
        self._set(_RCVSYN, _int(False))
        self._checked(self._srt.srt_bind(listener, address, len(address)))
        self._checked(self._srt.srt_listen(listener, 1))
        while (accepted := self._srt.srt_accept(listener, None, None)) < 0:
            if time.monotonic() > give_up_at or _EXITING.is_set():
                raise OSError(errno.ETIMEDOUT, "nobody calls")
            time.sleep(_POLL_S)
        self._socket = accepted
        self._srt.srt_close(listener)
        self._set(_RCVSYN, _int(True))

    def _set(self, option: int, value: bytes) -> None:
        self._checked(self._srt.srt_setsockflag(self._socket, option, value, len(value)))

    def _get(self, option: int) -> int:
        value, size = ctypes.c_int32(), ctypes.c_int(4)
        self._srt.srt_getsockflag(self._socket, option, ctypes.byref(value), ctypes.byref(size))
        return value.value

    def _checked(self, result: int) -> int:
        if result < 0:
            raise OSError(errno.EIO, self._srt.srt_getlasterror_str().decode())
        return result


@cache
def _library() -> ctypes.CDLL:
    paths = map(ctypes.util.find_library, ("srt", "srt-gnutls", "srt-openssl"))
    if not (path := next(filter(None, paths), None)):
        raise OSError(errno.ENOENT, "SRT needs the libsrt library, which is not installed")
    library = ctypes.CDLL(path)
    library.srt_getlasterror_str.restype = library.srt_rejectreason_str.restype = ctypes.c_char_p
    library.srt_setloglevel(2)  # only what is fatal
    library.srt_startup()
    atexit.register(_leave_library)
    return library


def _leave_library() -> None:
    """libsrt frees its state as the process exits, which crashes any thread that is inside it."""
    _EXITING.set()
    for link in _OPEN.copy():
        link.interrupt()
    give_up_at = time.monotonic() + _LEAVE_S
    while _OPEN and time.monotonic() < give_up_at:
        time.sleep(_POLL_S)


def _parsed(url: str) -> tuple[str, int, bool, dict[int, bytes]]:
    """The host, the port, whether to listen there, and the socket's options."""
    place, _, query = url.partition("?")  # by hand, since a stream id may begin with "#"
    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    given = {key: unquote(value) for key, _, value in pairs}
    mode = given.pop("mode", "caller")
    if mode not in ("caller", "listener") or given.keys() - _TEXTS.keys() - _NUMBERS.keys():
        known = ", ".join([*_TEXTS, *_NUMBERS])
        raise OSError(errno.EINVAL, f"an SRT URL takes only {known} and mode=listener")
    if "passphrase" in given and not 10 <= len(given["passphrase"].encode()) < 80:
        raise OSError(errno.EINVAL, "an SRT passphrase has 10 to 79 bytes")
    options = {_TEXTS[key]: value.encode() for key, value in given.items() if key in _TEXTS}
    try:
        parts = urlsplit(place)
        for key in [key for key in given if key in _NUMBERS]:
            options[_NUMBERS[key][0]] = _int(int(given[key]) / _NUMBERS[key][1])
        if parts.hostname and parts.port:
            return parts.hostname, parts.port, mode == "listener", options
    except (ValueError, struct.error):
        pass
    raise OSError(errno.EINVAL, "an SRT URL needs HOST:PORT, and whole numbers as its settings")


def _int(value: float) -> bytes:
    return struct.pack("i", round(value))


def _sockaddr(family: int, ip: str, port: int) -> bytes:
    host = socket.inet_pton(family, ip.partition("%")[0])
    rest = port.to_bytes(2) + (host + bytes(8) if len(host) == 4 else bytes(4) + host + bytes(4))
    head = bytes([2 + len(rest), family]) if sys.platform == "darwin" else struct.pack("H", family)
    return head + rest
