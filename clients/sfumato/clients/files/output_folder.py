"""The output folder: files appear whole, replace only our own, and are remembered for resuming."""

import hashlib
import hmac
import json
import os
import secrets
import shutil
import sqlite3
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, Self

from sfumato.clients.report import Line
from sfumato.media.errors import InputError

JOURNAL = ".sfumato-journal"
_STAGING = ".sfumato-unfinished"
_FIRST_OPTIONS = ("mode", "output", "strength", "background", "rotation", "member", "all_members")
# The lock is held until the connection closes, so it also keeps a second run out of the folder.
_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS salt (value BLOB);
CREATE TABLE IF NOT EXISTS inputs (slot TEXT PRIMARY KEY, recipe TEXT, stem BLOB, lines TEXT);
CREATE TABLE IF NOT EXISTS outputs (name BLOB PRIMARY KEY, slot TEXT, stamp TEXT);
CREATE INDEX IF NOT EXISTS outputs_of_input ON outputs (slot);
"""


@dataclass(frozen=True)
class Finished:
    """An input's report lines. Each `file` in them is an ending that follows `stem`."""

    stem: Path
    lines: list[Line]

    def placed(self) -> list[Line]:
        """The lines, with paths that open from the working folder."""

        def place(entry: Line) -> Line:
            return {**entry, "file": entry["file"] and f"{self.stem}{entry['file']}"}

        return [{**place(line), "faces": list(map(place, line["faces"]))} for line in self.lines]


def recipe(models: str, options: Any) -> str:
    """All but the key and the input that decides a result, given the pipeline's `Options`.

    Journals hold a digest of this text. So that older ones still resume, an option that they did
    not know appears only where it differs from its default.
    """
    chosen = ", ".join(
        f"{field.name}={getattr(options, field.name)!r}"
        for field in fields(options)
        if field.repr
        and (field.name in _FIRST_OPTIONS or getattr(options, field.name) != field.default)
    )
    return f"({version('sfumato')!r}, {models!r}, Options({chosen}), {options.subject_id!r})"


class OutputFolder:
    """Owns the folder for one run.

    The journal travels with the outputs, so it holds input paths, options and the key only as
    salted digests.

    Args:
        kind: Outputs of one kind replace each other; different kinds lie side by side.
        settings: From `recipe`.
    """

    def __init__(self, path: Path, kind: str, settings: str, key: bytes) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"--out must be a folder, but {path} is a file")
        path.mkdir(parents=True, exist_ok=True)
        self._path, self._kind = path, kind
        self._journal, self._salt = _open_journal(path / JOURNAL)
        if key:
            # A slow hash, or the journal would let anyone try keys quickly.
            key = hashlib.scrypt(key, salt=self._salt, n=2**14, r=8, p=1)
        self._settings = hmac.digest(self._salt + key, settings.encode(), "sha256")
        self._staging, self._staged = path / _STAGING, count()
        shutil.rmtree(self._staging, ignore_errors=True)
        self._staging.mkdir()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)
        self._journal.close()
        if isinstance(error, sqlite3.Error):
            raise InputError(f"cannot update {self._path / JOURNAL}: {error}") from error

    def is_output(self, file: Path) -> bool:
        """Whether some run wrote this file, and nobody has changed it since."""
        name = os.fsencode(os.path.relpath(os.path.realpath(file), self._path.resolve()))
        row = self._journal.execute("SELECT stamp FROM outputs WHERE name = ?", [name]).fetchone()
        return row is not None and row[0] == _stamp(file)

    def recall(self, source: Path, digest: bytes) -> Finished | None:
        """The earlier result, if the content, settings, key and outputs are all as they were."""
        slot = self._slot(source)
        row = self._journal.execute(
            "SELECT stem, lines FROM inputs WHERE slot = ? AND recipe = ?",
            [slot, self._recipe(digest)],
        ).fetchone()
        if row is None or not all(self._outputs(slot).values()):
            return None
        try:
            finished = Finished(self._inside(row[0]), json.loads(row[1]))
            return finished if finished.placed() else None
        except (ValueError, LookupError, TypeError, RecursionError):
            return None  # The entry is damaged, so the input is done again.

    def stage(self, suffix: str) -> Path:
        """A new hidden path to write to."""
        return self._staging / f"{next(self._staged)}{suffix}"

    def publish(
        self,
        source: Path,
        digest: bytes,
        wanted_stem: Path,
        staged: Mapping[str, Path],
        lines: list[Line],
        inputs: Collection[str],
    ) -> Finished:
        """Moves staged files, keyed by their endings, into the place of the source's old outputs.

        `inputs` are the real paths of this run's inputs, which are never removed.
        """
        slot = self._slot(source)
        for file, intact in self._outputs(slot).items():
            if intact and os.path.realpath(file) not in inputs:
                file.unlink()
        stems = (f"{wanted_stem}_{n}" if n > 1 else str(wanted_stem) for n in count(1))
        stem = next(s for s in stems if all(self._is_free(s + end, slot) for end in staged))
        # Recorded before the move: after a crash in between, the files are missed and made
        # again. The other way round, they would be taken for someone else's.
        with self._journal as journal:
            journal.execute("DELETE FROM outputs WHERE slot = ?", [slot])
            journal.executemany(
                "INSERT INTO outputs VALUES (?, ?, ?)",
                [(os.fsencode(stem + end), slot, _stamp(file)) for end, file in staged.items()],
            )
            journal.execute(
                "INSERT OR REPLACE INTO inputs VALUES (?, ?, ?, ?)",
                [slot, self._recipe(digest), os.fsencode(stem), json.dumps(lines)],
            )
        for ending, file in staged.items():
            target = self._path / (stem + ending)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
        return Finished(self._path / stem, lines)

    def _is_free(self, name: str, slot: str) -> bool:
        """A name stays with its input even if the file was deleted, so reports stay true."""
        target = self._path / name
        owner = self._journal.execute(
            "SELECT * FROM outputs WHERE name = ? AND slot != ?", [os.fsencode(name), slot]
        )
        return not (os.path.lexists(target) or target.parent.is_file() or owner.fetchone())

    def _outputs(self, slot: str) -> dict[Path, bool]:
        """The files once written for a slot, and whether each is still as it was written."""
        rows = self._journal.execute("SELECT name, stamp FROM outputs WHERE slot = ?", [slot])
        stamps = {self._inside(name): stamp for name, stamp in rows}
        return {file: _stamp(file) == stamp for file, stamp in stamps.items()}

    def _inside(self, name: object) -> Path:
        """A journal can come from anywhere, and the files that it names get removed."""
        path = Path(os.fsdecode(name)) if isinstance(name, bytes) and b"\0" not in name else None
        if path is None or path.is_absolute() or ".." in path.parts:
            raise InputError(f"{self._path / JOURNAL} is damaged: delete it")
        return self._path / path

    def _slot(self, source: Path) -> str:
        # Relative, so that inputs and outputs can move together.
        place = os.path.relpath(source.parent.resolve() / source.name, self._path.resolve())
        return hmac.digest(self._salt, os.fsencode(f"{self._kind}:{place}"), "sha256").hex()

    def _recipe(self, digest: bytes) -> str:
        return hmac.digest(self._settings, digest, "sha256").hex()


def _stamp(file: Path) -> str | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return f"{status.st_size}:{status.st_mtime_ns}"


def _open_journal(path: Path) -> tuple[sqlite3.Connection, bytes]:
    try:
        journal = sqlite3.connect(path, timeout=0, check_same_thread=False)
        journal.executescript(_SCHEMA)
        with journal:
            journal.execute(
                "INSERT INTO salt SELECT ? WHERE NOT EXISTS (SELECT * FROM salt)",
                [secrets.token_bytes(16)],
            )
        return journal, journal.execute("SELECT CAST(value AS BLOB) FROM salt").fetchone()[0] or b""
    except (sqlite3.Error, UnicodeError) as error:  # SQLite quotes a damaged schema in its message.
        if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_BUSY:
            raise InputError(f"another run is writing to {path.parent}") from error
        raise InputError(
            f"cannot use {path}: {error}. The folder must be writable; delete the file if it is "
            "damaged"
        ) from error
