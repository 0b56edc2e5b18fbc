"""Where compiled kernels and engines are kept between runs."""

import hashlib
import os
from pathlib import Path
from tempfile import NamedTemporaryFile


def cache_path(kind: str, name: str, *key: object) -> Path:
    """A file under `$XDG_CACHE_HOME/sfumato`, whose name changes with anything in `key`."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    digest = hashlib.sha256(repr(key).encode()).hexdigest()[:20]
    return root / "sfumato" / kind / f"{digest}-{name}"


def store(path: Path, content: bytes) -> None:
    """Another process sees the whole file or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=path.parent, suffix=".partial", delete=False) as partial:
        partial.write(content)
    os.chmod(partial.name, 0o644)
    os.replace(partial.name, path)
