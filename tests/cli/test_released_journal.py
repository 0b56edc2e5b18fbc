"""A journal that release 7f02eb7 wrote for `protect a.ppm --key=sesame --subject-id=ada`."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.cli.command import report_lines, sfumato, visible_files

SLOT = "fbe72495a54a7faaa348c091ec94e0219dce682e42707321b4cd2a9c39a76f0a"
WRITTEN_NS = 1798374276905854018
JOURNAL = f"""
CREATE TABLE inputs (slot TEXT PRIMARY KEY, recipe TEXT, stem BLOB, lines TEXT);
CREATE TABLE outputs (name BLOB PRIMARY KEY, slot TEXT, stamp TEXT);
CREATE TABLE salt (value BLOB);
CREATE INDEX outputs_of_input ON outputs (slot);
INSERT INTO inputs VALUES ('{SLOT}',
  'cbfa9effe54ef2e77547e1ff66d36d47838b13a2a19fc850d217e2974e3f0ecf', X'61',
  '[{{"frame": 0, "file": null, "error": null, "faces": [{{"box": [1, 2, 3, 4],
  "status": "protected", "reason": null, "track": 1, "file": "-0.png"}}]}}]');
INSERT INTO outputs VALUES (X'612D302E706E67', '{SLOT}', '1319:{WRITTEN_NS}');
INSERT INTO salt VALUES (X'B83DE422504D3B2F30525867CDCA6581');
"""


@pytest.mark.parametrize(("key", "made_again"), [("sesame", []), ("other", [9])])
def test_it_resumes_or_replaces_its_own_output(toy, key, made_again):
    Path("a.ppm").write_bytes(b"P6 8 8 255 " + bytes([9] * 192))
    Path("out").mkdir()
    Path("out/a-0.png").write_bytes(bytes(1319))
    os.utime("out/a-0.png", ns=(WRITTEN_NS, WRITTEN_NS))
    with closing(sqlite3.connect("out/.sfumato-journal")) as journal:
        journal.executescript(JOURNAL)
    flags = ["--out=out", "--report=report.jsonl", f"--key={key}", "--subject-id=ada"]
    assert sfumato("protect", "a.ppm", *flags).code == 0
    assert toy.tags == made_again
    assert report_lines()[0]["faces"][0]["file"] == "out/a-0.png"
    assert visible_files("out") == ["a-0.png"]
