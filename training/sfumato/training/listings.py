"""Reads pair and label files, as editors and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from sfumato.pipeline.errors import InputError

Picture = tuple[str, int]

_DELIMITERS = "\t,;|"
_NUMBER = re.compile(r"[0-9]{1,15}(\.0*)?")
_MISSING = {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown"}
_GENDERS = dict.fromkeys(("f", "female", "woman"), "female")
_GENDERS |= dict.fromkeys(("m", "male", "man"), "male")


def name_key(name: str) -> str:
    """The same for a file's or a person's name however Windows or macOS spells it."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./").casefold()


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells, without empty rows, `#` comments and trailing empty cells."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not cells[0].startswith("#"):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from None


def _pair(cells: list[str]) -> tuple[Picture, Picture] | None:
    if len(cells) == 3:
        cells = [cells[0], cells[1], cells[0], cells[2]]
    if len(cells) != 4 or not all(_NUMBER.fullmatch(number) for number in cells[1::2]):
        return None
    return (cells[0], int(float(cells[1]))), (cells[2], int(float(cells[3])))


def read_pairs(path: Path) -> dict[int, tuple[Picture, Picture]]:
    """LFW's `NAME N1 N2` and `NAME1 N1 NAME2 N2` lines, by line number."""
    text = _text(path)
    pairs = {}
    tables = [list(_rows(path, text, delimiter)) for delimiter in _DELIMITERS]
    tables.append(list(_rows(path, text.replace("\t", " "), " ")))
    rows = max(tables, key=lambda table: sum(bool(_pair([*filter(None, c)])) for _, c in table))
    for line, cells in rows:
        cells = [cell for cell in cells if cell]
        if pair := _pair(cells):
            pairs[line] = pair
        # Counts, titles and column names may come first, but a mistyped pair is no title.
        elif pairs or (len(cells) > 2 and any(_NUMBER.fullmatch(cell) for cell in cells[1:3])):
            raise InputError(
                f"{path}, line {line}: expected NAME N1 N2 or NAME1 N1 NAME2 N2, "
                f"not {' '.join(cells)!r}"
            )
    if not pairs:
        raise InputError(f"{path} has no line of the form NAME N1 N2 or NAME1 N1 NAME2 N2")
    return pairs


def _label(column: str, value: str, place: str) -> str:
    if column == "age":
        with suppress(ValueError):
            if 0 <= (years := float(value.replace(",", "."))) <= 130:
                return f"{years:g}"
        raise InputError(f"{place}: age must be a number of years, not {value!r}")
    if column == "gender" and not value[0].isalpha():
        raise InputError(f"{place}: gender {value!r} is ambiguous: write F or M")
    value = " ".join(unicodedata.normalize("NFKC", value).casefold().split()).removesuffix(".")
    return _GENDERS.get(value, value) if column == "gender" else value


def read_labels(path: Path) -> dict[str, dict[str, str]]:
    """Each file's labels, under its `name_key`. Missing values are left out."""
    text = _text(path)
    for delimiter in _DELIMITERS:
        rows = _rows(path, text, delimiter)
        headers = ([cell.casefold() for cell in cells] for _, cells in rows)
        if header := next((h for h in headers if "file" in h and len(h) > 1), None):
            break
    else:
        raise InputError(f"{path} needs a header row with a 'file' column and at least one label")
    if repeated := [column for column in header if column and header.count(column) > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}")

    labels: dict[str, dict[str, str]] = {}
    for line, cells in rows:
        place = f"{path}, line {line}"
        if [cell.casefold() for cell in cells] == header:
            continue
        if len(cells) > len(header):
            raise InputError(f"{place} has {len(cells)} cells, but the header has {len(header)}")
        row = dict(zip(header, cells, strict=False))
        name = row.pop("file", "")
        known = {
            column: _label(column, value, place)
            for column, value in row.items()
            if column and value.casefold() not in _MISSING
        }
        if name and known and labels.setdefault(name_key(name), known) != known:
            raise InputError(f"{place} gives {name!r} other labels than an earlier line does")
    return labels


def labels_under(folders: Sequence[Path]) -> dict[Path, dict[str, str]]:
    """Every file's labels from its folder's labels.csv, by resolved path.

    Each has a `person`: its label, or else its subfolder, or else the file itself.
    """
    rows = {}
    for folder in folders:
        table = read_labels(folder / "labels.csv") if (folder / "labels.csv").exists() else {}
        for path in folder.rglob("*"):
            name = path.relative_to(folder)
            row = table.get(name_key(name.as_posix())) or table.get(name_key(name.name), {})
            person = row.get("person") or (name.parent if name.parent.name else name)
            rows[path.resolve()] = row | {"person": f"{folder}/{person}"}
    return rows
