"""An output folder's record of what it holds, and of what each output was made from."""

import json
import os
import secrets
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sfumato.clients.report import Line
from sfumato.media.errors import InputError

JOURNAL = ".sfumato-journal"
# The lock is held until the connection closes, so it also keeps a second run out of the folder.
# A release's journal gains the tables that it lacks, and its inputs then have no row in those.
_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS salt (value BLOB);
CREATE TABLE IF NOT EXISTS inputs (slot TEXT PRIMARY KEY, recipe TEXT, stem BLOB);
CREATE TABLE IF NOT EXISTS outputs (name BLOB PRIMARY KEY, slot TEXT, stamp TEXT);
CREATE INDEX IF NOT EXISTS outputs_of_input ON outputs (slot);
CREATE TABLE IF NOT EXISTS lines (slot TEXT, line TEXT);
CREATE INDEX IF NOT EXISTS lines_of_input ON lines (slot);
CREATE TABLE IF NOT EXISTS galleries (slot TEXT PRIMARY KEY, mode TEXT, key TEXT, id TEXT);
"""


class Gallery(NamedTuple):
    """What crops are for.

    Attributes:
        key: A digest of the key where that decides whom they match, and otherwise empty.
        id: Their `gallery_id`. Empty from a server that gives none.
    """

    mode: str
    key: str
    id: str


class Journal:
    """A slot is one input's outputs of one kind. Names and stems are relative to the folder.

    Lines and outputs go in and out one by one, since a long video has millions.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / JOURNAL
        try:
            self._db = sqlite3.connect(self.path, timeout=0, check_same_thread=False)
            self._db.executescript(_SCHEMA)
            with self._db:
                self._db.execute(
                    "INSERT INTO salt SELECT ? WHERE NOT EXISTS (SELECT * FROM salt)",
                    [secrets.token_bytes(16)],
                )
            (salt,) = self._db.execute("SELECT CAST(value AS BLOB) FROM salt").fetchone()
        except (sqlite3.Error, UnicodeError) as error:  # SQLite's message quotes a damaged schema.
            if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_BUSY:
                raise InputError(f"another run is writing to {folder}") from error
            raise InputError(
                f"cannot use {self.path}: {error}. The folder must be writable; delete the file if "
                "it is damaged"
            ) from error
        self.salt: bytes = salt or b""

    def close(self) -> None:
        self._db.close()

    def entry(self, slot: str) -> tuple[str, str] | tuple[None, None]:
        """The recipe and the stem."""
        row = self._db.execute("SELECT recipe, stem FROM inputs WHERE slot = ?", [slot]).fetchone()
        return (row[0], self._name(row[1])) if row else (None, None)

    def lines(self, slot: str) -> Iterator[Line]:
        rows = self._db.execute("SELECT line FROM lines WHERE slot = ? ORDER BY rowid", [slot])
        return (json.loads(line) for (line,) in rows)

    def outputs(self, slot: str) -> Iterator[tuple[str, str]]:
        """Each file's name, and its stamp when it was written."""
        rows = self._db.execute("SELECT name, stamp FROM outputs WHERE slot = ?", [slot])
        return ((self._name(name), stamp) for name, stamp in rows)

    def output(self, name: str) -> tuple[str, str] | tuple[None, None]:
        """The slot that a name belongs to, and its stamp."""
        query = "SELECT slot, stamp FROM outputs WHERE name = ?"
        return self._db.execute(query, [os.fsencode(name)]).fetchone() or (None, None)

    def galleries(self) -> dict[str, Gallery]:
        """By slot. Frames have none."""
        rows = self._db.execute("SELECT slot, mode, key, id FROM galleries")
        return {slot: Gallery(*gallery) for slot, *gallery in rows}

    def record(
        self,
        slot: str,
        recipe: str,
        stem: str,
        gallery: Gallery | None,
        outputs: Iterable[tuple[str, str | None]],
        lines: Iterable[Line],
    ) -> None:
        """Replaces all that is known of a slot, or on a failure nothing."""
        with self._db as db:
            for table in ("inputs", "outputs", "lines", "galleries"):
                db.execute(f"DELETE FROM {table} WHERE slot = ?", [slot])
            db.execute(
                "INSERT INTO inputs (slot, recipe, stem) VALUES (?, ?, ?)",
                [slot, recipe, os.fsencode(stem)],
            )
            db.executemany(
                "INSERT INTO outputs VALUES (?, ?, ?)",
                ((os.fsencode(name), slot, stamp) for name, stamp in outputs),
            )
            db.executemany(
                "INSERT INTO lines VALUES (?, ?)", ((slot, json.dumps(line)) for line in lines)
            )
            if gallery:
                db.execute("INSERT INTO galleries VALUES (?, ?, ?, ?)", [slot, *gallery])

    def _name(self, stored: object) -> str:
        """A journal can come from anywhere, and the files that it names get removed."""
        name = os.fsdecode(stored) if isinstance(stored, bytes) and b"\0" not in stored else None
        if name is None or Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"{self.path} is damaged: delete it")
        return name
