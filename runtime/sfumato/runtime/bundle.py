"""Opens and verifies a bundle."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

from sfumato.runtime.errors import BundleError
from sfumato.runtime.manifest import FORMAT_VERSION, MANIFEST_NAME, Manifest
from sfumato.runtime.migration import BORROWED, migrated

DEFAULT_FOLDER = Path(__file__).with_name("default")


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    def path(self, file: str) -> Path:
        """Of a file that the manifest names."""
        borrowed = file.startswith(BORROWED)
        return DEFAULT_FOLDER / file.removeprefix(BORROWED) if borrowed else self.folder / file

    def graph_path(self, graph: str, *, int8: bool = False) -> Path:
        """With `int8`, the quantised copy if there is one."""
        described = self.manifest.graphs[graph]
        return self.path((int8 and described.int8_file) or described.file)

    def without_int8(self) -> "Bundle":
        graphs = {
            name: graph.model_copy(update={"int8_file": None})
            for name, graph in self.manifest.graphs.items()
        }
        return Bundle(self.folder, self.manifest.model_copy(update={"graphs": graphs}))

    def weight_paths(self, network: str) -> list[Path]:
        return [self.path(name) for name in self.manifest.networks[network].files]


def checksum(path: Path) -> str:
    with path.open("rb") as stored:
        return hashlib.file_digest(stored, "sha256").hexdigest()


def open_bundle(source: str | Path | None = None, *, as_stored: bool = False) -> Bundle:
    """Open a folder, a Hugging Face repo id or, for `None`, the bundle inside the package.

    `as_stored` leaves out what it would borrow from that one, and may then be unfit to run.
    """
    folder = DEFAULT_FOLDER if source is None else _locate(source)
    manifest = _read_manifest(folder / MANIFEST_NAME)
    if not as_stored:
        manifest = migrated(manifest, _read_manifest(DEFAULT_FOLDER / MANIFEST_NAME))
    bundle = Bundle(folder, manifest)
    needed = [graph.file for graph in manifest.graphs.values()]
    needed += [graph.int8_file for graph in manifest.graphs.values() if graph.int8_file]
    needed += [name for network in manifest.networks.values() for name in network.files]
    for name in dict.fromkeys([*needed, *manifest.sha256]):
        if not (path := bundle.path(name)).is_file():
            raise BundleError(f"the bundle in {path.parent} lacks {path.name}")
        if checksum(path) != manifest.sha256.get(name):
            raise BundleError(f"{path} is damaged: its checksum differs from the manifest's")
    return bundle


def _read_manifest(path: Path) -> Manifest:
    if not path.is_file():
        raise BundleError(f"{path.parent} is not a bundle: it has no {path.name}")
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise BundleError(
                f"{path} has format {content['format_version']}, and this version of Sfumato "
                f"reads up to {FORMAT_VERSION}: upgrade Sfumato"
            )
        return Manifest.model_validate(content)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise BundleError(f"{path} is not a valid manifest: {error}") from error


def _locate(source: str | Path) -> Path:
    if Path(source).is_dir():
        return Path(source)
    if isinstance(source, Path) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
        raise BundleError(f"the bundle folder {source} does not exist")

    from huggingface_hub import snapshot_download
    from huggingface_hub.constants import HF_HOME

    # A real folder, since ONNX Runtime refuses external data behind the cache's symbolic links.
    folder = Path(HF_HOME, "sfumato", source)
    try:
        return Path(
            snapshot_download(
                source,
                local_dir=folder,
                allow_patterns=["*.json", "*.onnx", "*.safetensors", "*.bin", "*.md"],
            )
        )
    except Exception as error:
        raise BundleError(
            f"{source} is neither a folder nor a Hugging Face repo that can be fetched: {error}"
        ) from error
