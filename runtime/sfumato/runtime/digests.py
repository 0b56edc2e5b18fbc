"""What a compiled graph depends on, for the keys of caches."""

from pathlib import Path

from sfumato.runtime.bundle import Bundle, checksum


def graph_digests(bundle: Bundle) -> dict[str, list[str]]:
    """For each graph, the checksums of its file and of the weights' files that it points into."""
    paths = {graph: bundle.graph_path(graph) for graph in bundle.manifest.graphs}
    parts = {graph: [path, *_named_in(path)] for graph, path in paths.items()}
    checksums = {path: checksum(path) for path in set().union(*parts.values())}
    return {graph: [checksums[path] for path in files] for graph, files in parts.items()}


def _named_in(graph_path: Path) -> list[Path]:
    """An ONNX file spells out the names of its external data, which lies beside it."""
    content = graph_path.read_bytes()
    stored = (path for kind in ("*.safetensors", "*.bin") for path in graph_path.parent.glob(kind))
    return sorted(path for path in stored if path.name.encode() in content)
