"""Adds the parts of the light client that live beside this folder."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_SHARED = {
    "media/sfumato/media": "sfumato/media",
    "protos/sfumato/v1": "sfumato/v1",
    "web/sfumato/web": "sfumato/web",
}


class SharedSources(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        is_sdist = (here / "PKG-INFO").exists()  # which has them all inside already
        for source, target in ({} if is_sdist else _SHARED).items():
            build_data["force_include"][str(here.parent / source)] = target
        for name in ("LICENSE", "NOTICE"):
            source = str((here if is_sdist else here.parent) / name)
            if self.target_name == "sdist":
                build_data["force_include"][source] = name
            else:
                build_data["extra_metadata"][source] = name
