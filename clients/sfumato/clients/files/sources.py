"""From the paths that a user typed to the files to protect."""

import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from sfumato.media.codec import IMAGE_SUFFIXES
from sfumato.media.video import VIDEO_SUFFIXES

MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


@dataclass(frozen=True)
class Source:
    """An input. `stem` is where its outputs go below the output folder, less their endings."""

    path: Path
    stem: Path
    error: str | None = None
    subject_id: str = ""

    def with_folder_as_subject(self) -> "Source":
        name = os.fsencode(Path(os.path.abspath(self.path)).parent.name)
        # macOS stores accents apart from their letters; the same name must give the same look.
        text = unicodedata.normalize("NFC", name.decode(errors="backslashreplace"))
        return replace(self, subject_id=text)


@dataclass
class Listing:
    """`passed_over` holds the files in folders that are neither images nor videos."""

    sources: list[Source] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)


def list_sources(inputs: Sequence[Path], is_output: Callable[[Path], bool]) -> Listing:
    """Lists each file once, in a steady order. Hidden files and earlier outputs in folders are
    left out; a file that is named outright is always tried."""
    listing = Listing()
    found: dict[str, Source] = {}
    for given in inputs:
        if os.path.isdir(given):
            sources = [s for s in _walk(given, listing.passed_over) if not is_output(s.path)]
        else:
            # The stem of "...mp4" would lead out of the output folder.
            sources = [Source(given, Path(given.stem if given.stem.strip(".") else given.name))]
        for source in sources or [Source(given, Path(), "the folder has no images or videos")]:
            found.setdefault(os.path.abspath(source.path), source)
    listing.sources = list(found.values())
    return listing


def _walk(top: Path, passed_over: list[Path]) -> Iterator[Source]:
    errors: list[OSError] = []
    visited = {os.path.realpath(top)}
    for folder, subfolders, names in os.walk(top, onerror=errors.append, followlinks=True):
        # Links may lead in a circle, so each real folder is entered once.
        real = {os.path.realpath(Path(folder, name)): name for name in sorted(subfolders)}
        subfolders[:] = [n for r, n in real.items() if r not in visited and not n.startswith(".")]
        visited.update(real)
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            if path.suffix.lower() in MEDIA_SUFFIXES:
                yield Source(path, path.relative_to(top).with_suffix(""))
            else:
                passed_over.append(path)
    for error in errors:
        yield Source(Path(error.filename), Path(), error.strerror)
