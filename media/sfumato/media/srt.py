"""SRT through the ffmpeg program, since PyAV's wheels are built without it.

A command line can be read by every user of the machine, so a URL's secrets go through a pipe.
ffmpeg's messages would repeat them, and are dropped.
"""

import errno
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

import av

# A stream id often holds a user and a password.
_SECRETS = ("passphrase", "streamid")
_COPY = ("-c", "copy", "-f", "mpegts", "-flush_packets", "1")


def check_program() -> None:
    if not shutil.which("ffmpeg"):
        raise OSError(errno.ENOENT, "SRT needs the ffmpeg program, which is not on the PATH")


def start_sender(url: str, timeout_s: float) -> subprocess.Popen[bytes]:
    """A process that sends on the MPEG-TS that is written to its standard input."""
    check_program()
    public, secrets = _split(url)
    reading = ["-f", "mpegts", "-analyzeduration", "1", "-fpsprobesize", "0", "-i", "pipe:0"]
    preset, filling = os.pipe()
    with open(preset, "rb"):
        with open(filling, "wb") as file:
            file.write("".join(f"{key}={value}\n" for key, value in secrets.items()).encode())
        writing = ["-fpre", f"/dev/fd/{preset}", "-timeout", str(round(timeout_s * 1e6)), public]
        return subprocess.Popen(
            ["ffmpeg", *reading, *_COPY, *writing],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=[preset],
            start_new_session=True,  # or Ctrl-C would cut it short
        )


@contextmanager
def received(url: str, timeout_s: float) -> Iterator[str]:
    """FFmpeg's name for a pipe with the stream's video. It ends after `timeout_s` of silence."""
    check_program()
    public, options = _split(url)
    options |= dict.fromkeys(("timeout", "listen_timeout"), str(round(timeout_s * 1e6)))
    options |= {"analyzeduration": "500000", "fpsprobesize": "0"}
    # A list of one file is the only way to name an input outside the command line.
    script = f"file {_quoted(public)}\n"
    script += "".join(f"option {key} {_quoted(value)}\n" for key, value in options.items())
    reading = ["-f", "concat", "-safe", "0", "-protocol_whitelist", "pipe,srt"]
    reading += ["-analyzeduration", "500000", "-fpsprobesize", "0", "-i", "pipe:0"]
    with subprocess.Popen(
        ["ffmpeg", *reading, "-map", "0:v:0", *_COPY, "pipe:1"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        assert process.stdin and process.stdout
        try:
            with process.stdin:
                process.stdin.write(script.encode())
            yield f"pipe:{process.stdout.fileno()}"
        except av.FFmpegError:
            # Its output has ended, and it does not say why.
            cause = "it does not answer, or refuses the passphrase or the stream id"
            raise OSError(errno.EIO, cause) from None
        finally:
            process.kill()


def _split(url: str) -> tuple[str, dict[str, str]]:
    """The URL without secrets, and the secrets as FFmpeg's options."""
    # Not by urlsplit, since a stream id may begin with "#".
    place, _, query = url.removeprefix("srt://").partition("?")
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    secrets = {key: unquote(value) for key, _, value in pairs if key in _SECRETS and value}
    if not "".join([url, *secrets.values()]).isprintable():
        raise OSError(errno.EINVAL, "the URL holds a control character")
    public = "&".join("".join(pair) for pair in pairs if pair[0] not in _SECRETS)
    return f"srt://{place.rpartition('@')[2].partition('/')[0]}?{public}", secrets


def _quoted(text: str) -> str:
    return "'" + text.replace("'", r"'\''") + "'"
