"""The files that we parse. Each check returns how far its bytes got, or raises if that is a bug."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from sfumato.clients.files.journal import JOURNAL
from sfumato.clients.files.output_folder import OutputFolder, Recipe
from sfumato.clients.report import frame_line
from sfumato.pipeline import InputError
from sfumato.pipeline.framing import Framing
from sfumato.runtime.bundle import DEFAULT_FOLDER, open_bundle
from sfumato.runtime.errors import BundleError
from sfumato.training.listings import read_labels, read_pairs

PAIRS = [b"10\t300\nAda\t1\t2\nAda\t1\tBo\t3\n", b'\xef\xbb\xbfname;a;b\r\n"A, B";1.0;2\r\n# c\r\n']
LABELS = [b"file,gender,age\na/1.jpg,F,31\nb.png,male,\n", b'File;Age;person\r\n"a;b";3,5;x\r\n']


def check_pairs(data, folder):
    (path := folder / "pairs.txt").write_bytes(data)
    try:
        pairs = read_pairs(path)
    except InputError:
        return "refused"
    assert all(name and number >= 0 for pair in pairs.values() for name, number in pair)
    return "read"


def check_labels(data, folder):
    (path := folder / "labels.csv").write_bytes(data)
    try:
        labels = read_labels(path)
    except InputError:
        return "refused"
    assert all(0 <= float(row.get("age", 0)) <= 130 for row in labels.values())
    return "read"


def _small_manifest():
    """The default one, with only what a bundle cannot do without, and every file empty."""
    content = json.loads((DEFAULT_FOLDER / "manifest.json").read_bytes())
    needed = ("disennet", "encoder", "parser")
    graphs = {name: content["graphs"][name] | {"file": "g", "int8_file": None} for name in needed}
    empty = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    changes = {"graphs": graphs, "networks": {}, "sha256": {"g": empty}, "licences": {}}
    return json.dumps(content | changes, separators=(",", ":")).encode()


MANIFESTS = [_small_manifest()]


def check_manifest(data, folder):
    (folder / "g").touch()
    (folder / "manifest.json").write_bytes(data)
    try:
        bundle = open_bundle(folder)
        framing = Framing.of(bundle.manifest)
    except BundleError:
        return "refused"
    # What a bundle lacks is borrowed from the package's own.
    homes = {bundle.graph_path(name).parent for name in bundle.manifest.graphs}
    assert homes <= {folder, DEFAULT_FOLDER}
    assert (
        framing.matcher_xy.shape == (5, 2)
        and min(framing.parser_px, *framing.patch_px.values()) > 0
    )
    return "read"


_CELLS = ["salt value", "inputs stem", "lines line", "outputs name", "outputs stamp"]
_LINES = [frame_line(0, [{"file": None}], ".png")]
# A first byte chooses a cell and its type, and the rest is its value; or it is a place to damage.
JOURNALS = [
    bytes([2 * cell + is_text]) + value
    for cell, value in enumerate(
        [bytes(16), b"a", json.dumps(*_LINES).encode(), b"../kept", b"0:0"]
    )
    for is_text in (0, 1)
] + [bytes([10 + page, 250, 0, 0]) for page in range(11)]


def _run(out, source):
    with OutputFolder(out, Recipe(output="frame")) as folder:
        if folder.is_current(source, b"digest"):
            json.dumps(list(folder.lines(source)))
        stem = folder.stage()
        (staged := stem.with_suffix(".png")).touch()
        os.utime(staged, ns=(0, 0))
        folder.publish(source, b"digest", Path("a"), stem, _LINES, ())


def check_journal(data, folder):
    """A run over a changed journal works or says why not, and spares files outside its folder."""
    out, kept, (choice, *rest) = folder / "out", folder / "kept", data or b"\0"
    shutil.rmtree(out, ignore_errors=True)
    kept.touch()
    os.utime(kept, ns=(0, 0))
    _run(out, kept)
    if choice < 2 * len(_CELLS):
        table, column = _CELLS[choice // 2].split()
        value = "CAST(? AS TEXT)" if choice % 2 else "?"
        with closing(sqlite3.connect(out / JOURNAL)) as journal, journal:
            journal.execute(f"UPDATE {table} SET {column} = {value}", [bytes(rest)])
    elif rest:
        content = bytearray((out / JOURNAL).read_bytes())
        at = ((choice - 10) * 4096 + 16 * rest[0]) % len(content)
        content[at : at + len(rest) - 1] = rest[1:]
        (out / JOURNAL).write_bytes(content)
    try:
        _run(out, kept)
    except InputError:
        return "refused"
    finally:
        assert kept.exists()
    return "read"
