"""The output folder: files appear whole, replace only our own, and are remembered for resuming."""

import hashlib
import hmac
import os
import re
import shutil
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Self

from sfumato.clients.files.journal import Gallery, Journal
from sfumato.clients.report import Line
from sfumato.clients.text import printable
from sfumato.media.errors import InputError

_STAGING = ".sfumato-unfinished"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """All but the input that decides an output.

    Attributes:
        output: "crops" or "frame". Each replaces its own kind, and lies beside the other.
        rest: Any text that changes when the outputs could.
    """

    output: str
    mode: str = ""
    key: bytes = field(default=b"", repr=False)
    gallery_id: str = ""
    rest: str = field(default="", repr=False)


class OutputFolder:
    """Owns the folder for one run.

    The journal travels with the outputs, so it holds input paths, options and the key only as
    salted digests. In the lines that it is given, each `file` is an ending, such as "-0.png".
    """

    def __init__(self, path: Path, recipe: Recipe) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"--out must be a folder, but {path} is a file")
        path.mkdir(parents=True, exist_ok=True)
        self._path, self._kind = path, recipe.output
        self._journal = Journal(path)
        salt = self._journal.salt
        # A slow hash, or the journal would let anyone try keys quickly.
        key = salt + (recipe.key and hashlib.scrypt(recipe.key, salt=salt, n=2**14, r=8, p=1))
        settings = f"{recipe.mode} {recipe.gallery_id} {recipe.rest}"
        self._settings = hmac.digest(key, settings.encode(), "sha256")
        key_digest = hmac.digest(key, b"key", "sha256").hex() if recipe.mode == "pseudonym" else ""
        self._gallery = Gallery(recipe.mode, key_digest, recipe.gallery_id)
        self._numbers: dict[tuple[Path, str], Iterator[int]] = {}
        self._staging, self._staged = path / _STAGING, count()
        shutil.rmtree(self._staging, ignore_errors=True)
        self._staging.mkdir()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)
        self._journal.close()
        if isinstance(error, sqlite3.Error):
            raise InputError(f"cannot update {self._journal.path}: {error}") from error

    def is_output(self, file: Path) -> bool:
        """Whether some run wrote this file, and nobody has changed it since."""
        name = os.path.relpath(os.path.realpath(file), self._path.resolve())
        _, stamp = self._journal.output(name)
        return stamp is not None and stamp == _stamp(file)

    def guard_gallery(self, sources: Iterable[Path]) -> set[str]:
        """Raises if a run over these inputs would lose the folder's gallery, or mix in another.

        Returns the ids of the galleries that it makes anew, whole, under the same mode and key.
        """
        if self._kind != "crops":
            return set()
        galleries, remade, new = self._journal.galleries(), set(), self._gallery
        again = dict.fromkeys(map(self._slot, sources))
        for slot in again | galleries:
            old = galleries.get(slot)
            if old == new or not (crop := self._any_output(slot)):
                continue
            moved = old and old.id and new.id and old.id != new.id
            if old is None:
                conflict = "was made by an earlier release, which did not record its mode and key"
            elif old.mode != new.mode and (slot in again or bool(old.key) != bool(new.key)):
                conflict = f"was made with --mode {old.mode}, and this run has --mode {new.mode}"
            elif old.key != new.key:
                conflict = "is a pseudonym under another key"
            elif moved and slot not in again:
                conflict = f"is of gallery {old.id}, but this secret and tenant give {new.id}"
            else:
                remade |= {old.id} if moved else set()
                continue
            effect = "replace it" if slot in again else "add crops beside it that do not match it"
            raise InputError(
                printable(f"{crop} {conflict}. ")
                + f"This run would {effect}: use another --out, or give --replace to go on"
            )
        return remade

    def is_current(self, source: Path, content: bytes) -> bool:
        """Whether the content, the recipe and the outputs are all as they were."""
        slot = self._slot(source)
        if self._journal.entry(slot)[0] != self._recipe(content) or any(
            _stamp(self._path / name) != stamp for name, stamp in self._journal.outputs(slot)
        ):
            return False
        try:
            return sum(1 for _ in self.lines(source)) > 0
        except (ValueError, LookupError, TypeError, RecursionError):
            return False  # The entry is damaged, so the input is done again.

    def lines(self, source: Path) -> Iterator[Line]:
        """A finished input's report lines, with paths that open from the working folder."""
        slot = self._slot(source)
        stem = self._path / (self._journal.entry(slot)[1] or "")

        def place(entry: Line) -> Line:
            return {**entry, "file": entry["file"] and f"{stem}{entry['file']}"}

        for line in self._journal.lines(slot):
            yield {**place(line), "faces": list(map(place, line["faces"]))}

    def stage(self) -> Path:
        """A stem to write one input's outputs to, in a hidden folder of its own."""
        (folder := self._staging / str(next(self._staged))).mkdir()
        return folder / "draft"

    def publish(
        self,
        source: Path,
        content: bytes,
        wanted_stem: Path,
        staged_stem: Path,
        lines: Iterable[Line],
        inputs: Collection[str],
    ) -> None:
        """Moves the staged files that `lines` name into the place of the source's old outputs.

        `lines` is read several times. `inputs` are the real paths of this run's inputs, which are
        never removed.
        """
        slot = self._slot(source)
        for name, stamp in self._journal.outputs(slot):
            if _stamp(file := self._path / name) == stamp and os.path.realpath(file) not in inputs:
                file.unlink()
        stem = next(
            stem
            for stem in self._stems(slot, wanted_stem, next(_endings(lines), ""))
            if all(self._is_free(stem + ending, slot) for ending in _endings(lines))
        )
        # Recorded before the move: after a crash in between, the files are missed and made
        # again. The other way round, they would be taken for someone else's.
        outputs = ((stem + ending, _stamp(f"{staged_stem}{ending}")) for ending in _endings(lines))
        gallery = self._gallery if self._kind == "crops" else None
        self._journal.record(slot, self._recipe(content), stem, gallery, outputs, lines)
        for ending in _endings(lines):
            target = self._path / (stem + ending)
            target.parent.mkdir(parents=True, exist_ok=True)
            os.replace(f"{staged_stem}{ending}", target)

    def _stems(self, slot: str, wanted: Path, first_ending: str) -> Iterator[str]:
        """The input's own stem, and then those that no namesake has tried in this run."""
        _, own = self._journal.entry(slot)
        if own and re.fullmatch(rf"{re.escape(str(wanted))}(_\d+)?", own):
            yield own
        form = re.sub(r"\d", "", first_ending)  # a.jpg and a.png need not avoid each other
        for number in self._numbers.setdefault((wanted, form), count(1)):
            yield f"{wanted}_{number}" if number > 1 else str(wanted)

    def _is_free(self, name: str, slot: str) -> bool:
        """A name stays with its input even if the file was deleted, so reports stay true."""
        target, (owner, _) = self._path / name, self._journal.output(name)
        return owner in (None, slot) and not (os.path.lexists(target) or target.parent.is_file())

    def _any_output(self, slot: str) -> Path | None:
        files = (self._path / name for name, _ in self._journal.outputs(slot))
        return next(filter(os.path.exists, files), None)

    def _slot(self, source: Path) -> str:
        # Relative, so that inputs and outputs can move together.
        place = os.path.relpath(source.parent.resolve() / source.name, self._path.resolve())
        return hmac.digest(self._journal.salt, os.fsencode(f"{self._kind}:{place}"), "sha256").hex()

    def _recipe(self, content: bytes) -> str:
        return hmac.digest(self._settings, content, "sha256").hex()


def _endings(lines: Iterable[Line]) -> Iterator[str]:
    """Of each file, once. Every line of a video names the same copy."""
    whole = None
    for line in lines:
        if line["file"] not in (None, whole):
            yield (whole := line["file"])
        yield from (face["file"] for face in line["faces"] if face["file"])


def _stamp(file: Path | str) -> str | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return f"{status.st_size}:{status.st_mtime_ns}"
