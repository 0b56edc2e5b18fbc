"""Completes a stored bundle's manifest from the default bundle's, as it loads.

Finding and composing hold nothing of a user's identities or looks, so any bundle can borrow them.
No other code needs to know which release, or which kind of checkpoint, a bundle came from.
"""

import logging
from collections.abc import Mapping
from typing import NamedTuple

from sfumato.runtime.manifest import Manifest

# Before the name of each file that lies in the default bundle. No stored name can hold a slash.
BORROWED = "default/"
_RETIRED = {"backdrop"}
_log = logging.getLogger(__name__)


class _Part(NamedTuple):
    """`graphs` and `networks` map each name in the completed bundle to that in the default one."""

    about: str
    graphs: Mapping[str, str]
    networks: Mapping[str, str]


# A detector without a verifier knows only upright faces, and cannot be a verifier's first pass.
_FINDING = _Part(
    "a detector and verifier",
    {name: name for name in ("detector", "locator", "verifier")},
    {name: name for name in ("detector", "verifier")},
)
# The bundle's own parser still makes layouts, since its mapper was trained on those.
_COMPOSING = _Part(
    "a face mesh and a parser for composing",
    {"scene_parser": "parser"}
    | {name: name for name in ("mesh", "matte", "outline")}
    | {name + size: name + size for name in ("erase", "compose") for size in ("", "_small")},
    {"scene_parser": "parser", "mesh": "mesh"},
)


def migrated(stored: Manifest, default: Manifest) -> Manifest:
    graphs = {name: graph for name, graph in stored.graphs.items() if name not in _RETIRED}
    networks, sha256, licences = dict(stored.networks), dict(stored.sha256), dict(stored.licences)
    parts = [_FINDING] if "verifier" not in graphs else []
    if parser := graphs.get("parser"):
        outputs = {name: shape for name, shape in parser.outputs.items() if name != "marks"}
        graphs["parser"] = parser.model_copy(update={"outputs": outputs})
        parts += [] if "compose" in graphs else [_COMPOSING]
    for part in parts:
        files = ["constants.bin"]
        for name, theirs in part.graphs.items():
            files.append((graph := default.graphs[theirs]).file)
            graphs[name] = graph.model_copy(
                update={"file": BORROWED + graph.file, "int8_file": None}
            )
        for name, theirs in part.networks.items():
            files += (weights := default.networks[theirs]).files
            shards = tuple(BORROWED + file for file in weights.files)
            networks[name] = weights.model_copy(update={"files": shards})
            licences[name] = default.licences.get(theirs, default.licences["others"])
        sha256 |= {BORROWED + file: default.sha256[file] for file in files}
    if parts:
        lent = ", and ".join(part.about for part in parts)
        _log.warning("bundle %r borrows from the default bundle: %s", stored.version, lent)
    changes = {"graphs": graphs, "networks": networks, "sha256": sha256, "licences": licences}
    return stored.model_copy(update=changes)
