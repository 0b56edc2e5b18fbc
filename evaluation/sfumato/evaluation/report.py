"""Writes an evaluation as JSON and as one self-contained HTML page."""

import json
from base64 import b64encode
from collections.abc import Sequence
from html import escape
from itertools import groupby
from pathlib import Path

from sfumato.evaluation.evaluation import Evaluation
from sfumato.evaluation.plots import roc_plot
from sfumato.evaluation.tables import Table, tabulate
from sfumato.media.codec import encode_image

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1d1d1f; background: #fff;
       max-width: 1152px; margin: 2em auto; padding: 0 1em }
h2 { font-size: 1.15em; margin: 1.8em 0 .2em }
p { margin: .2em 0 .6em; color: #555; max-width: 52em }
p.warning { background: #fff4d6; color: #4d3800; padding: .5em .8em }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .25em 1.6em .25em 0; border-bottom: 1px solid #ddd }
img { max-width: 100% }
img.plot { width: 560px; margin-top: 1em }
"""
_SHEETS = {"sample": "An even sample of the photos", "leaks": "The highest leaks"}


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name.split()[0]}>"


def _row(tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(_tag(tag, cell) for cell in cells)}</tr>"


def _table(table: Table) -> str:
    rows = _row("th", table.header) + "".join(_row("td", row) for row in table.rows)
    return f"{_tag('h2', table.title)}{_tag('p', table.note)}<div><table>{rows}</table></div>"


def _image(data: bytes, encoding: str, kind: str, description: str) -> str:
    source = f"data:image/{encoding};base64,{b64encode(data).decode()}"
    return f'<img class="{kind}" alt="{escape(description)}" src="{source}">'


def _page(evaluation: Evaluation) -> str:
    figures = evaluation.figures
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        _tag("title", f"Sfumato on {figures['run']['data']}"),
        f"<style>{_STYLE}</style>",
        _tag("h1", f"Sfumato on {figures['run']['data']}"),
        _tag("p", "; ".join(f"{key}: {value}" for key, value in figures["run"].items())),
    ]
    private = ["This page shows unprotected faces. Share it as you would the photos."]
    for warning in [*(private if evaluation.sheets else []), *figures["warnings"]]:
        parts.append(_tag('p class="warning"', warning))
    for topic, tables in groupby(tabulate(figures), lambda table: table.topic):
        parts += map(_table, tables)
        if topic in ("matching", "gender"):
            for judge, results in figures[topic].items():
                plot = roc_plot(topic, judge, results)
                parts.append(_image(plot, "png", "plot", f"ROC curves of {judge}"))
    for name, sheet in evaluation.sheets.items():
        parts += [
            _tag("h2", _SHEETS[name]),
            "<p>From the top of each column: the original, the result, then any virtual face or "
            "members. Grey is a failure.</p>",
            _image(encode_image(sheet, "jpeg"), "jpeg", "sheet", _SHEETS[name]),
        ]
    return "\n".join([*parts, "</html>\n"])


def write_report(evaluation: Evaluation, folder: Path) -> None:
    """Write report.json and report.html into a folder that exists."""
    # JSON has no NaN or infinity, so what could not be measured becomes null.
    strict = json.loads(json.dumps(evaluation.figures), parse_constant=lambda _: None)
    (folder / "report.json").write_text(json.dumps(strict, indent=1) + "\n")
    (folder / "report.html").write_text(_page(evaluation), encoding="utf-8", errors="replace")
