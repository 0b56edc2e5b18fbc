"""`make gpu-pack`: what an offline Python 3.12 machine with torch and CUDA lacks, in one file."""

import argparse
import lzma
import random
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2

from sfumato.kernels.warp import resample
from sfumato.media.codec import decode_image
from sfumato.pipeline.engine import Engine
from sfumato.pipeline.errors import InputError
from sfumato.pipeline.geometry import chain, crop_transform, reframe
from sfumato.training.listings import labels_under

MOST_BYTES = 18 * 2**20
# At the versions installed here. PyAV alone is larger than the pack, and only video needs it.
PACKAGES = (
    *("grpcio", "grpcio-health-checking", "grpcio-reflection", "grpcio-status", "protobuf"),
    *("opentelemetry-api", "tflite", "flatbuffers"),
    *("googleapis-common-protos", "pillow-heif", "pyelftools", "pydantic", "pydantic-core"),
    *("annotated-types", "typing-extensions", "typing-inspection"),
    *("greenlet", "pydantic-settings", "python-dotenv", "simplejpeg"),
)
_PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux2014_x86_64")
_CROP_PX, _CROP_QUALITY = 192, 60
_PER_FILE_BYTES = 110  # What a compressed tar header and a label add, at most.
_PYTHON = """#!/bin/sh
# python3, with this pack and the sources of the work tree around it on its path.
pack=$(cd "$(dirname "$0")" && pwd)
path=$pack/site
for folder in "$pack"/../../*/sfumato; do path=$path:$(dirname "$folder"); done
PYTHONPATH=$path exec python3 "$@"
"""
_SFUMATO = """#!/bin/sh
start='import sys; from sfumato.cli.main import main; sys.argv[0] = "sfumato"; main()'
exec "$(dirname "$0")/python" -c "$start" "$@"
"""


def add_packages(site: Path) -> None:
    """Unzipped, since xz packs their libraries much tighter than wheels do."""
    with TemporaryDirectory() as wheels:
        command = [
            sys.executable,
            "-m",
            "pip",
            "download",
            "--quiet",
            "--no-deps",
            "--dest",
            wheels,
        ]
        command += ["--only-binary=:all:", "--python-version=3.12"]
        command += [f"--platform={platform}" for platform in _PLATFORMS]
        command += [f"{name}=={metadata.version(name)}" for name in PACKAGES]
        subprocess.run(command, check=True)
        for path in Path(wheels).iterdir():
            with zipfile.ZipFile(path) as wheel:
                wheel.extractall(site)


def _add_launchers(folder: Path) -> None:
    version = metadata.version("sfumato")
    about = folder / "site" / f"sfumato-{version}.dist-info"
    about.mkdir(parents=True)
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: sfumato\nVersion: {version}\n")
    for name, script in (("python", _PYTHON), ("sfumato", _SFUMATO)):
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)


def _crops(folders: Sequence[Path]) -> Iterator[tuple[bytes, str]]:
    """The best face of each photo as WebP, and its gender label or "", in a fixed random order."""
    found = [path for folder in folders for path in sorted(folder.rglob("*")) if path.is_file()]
    labels = labels_under(folders)
    random.Random(0).shuffle(found)
    with Engine(backend="cpu") as engine:
        for path in found:
            try:
                photo = decode_image(path.read_bytes())
            except InputError:
                continue
            if faces := engine.detect(photo):
                face = max(faces, key=lambda face: face.box[2:].prod())
                transform = chain(crop_transform(face.landmarks_xy), reframe(_CROP_PX))
                crop = resample(photo, transform, (_CROP_PX, _CROP_PX))[:, :, ::-1]
                _, webp = cv2.imencode(".webp", crop, [cv2.IMWRITE_WEBP_QUALITY, _CROP_QUALITY])
                gender = labels[path.resolve()].get("gender", "")
                yield webp.tobytes(), gender if gender in ("female", "male") else ""


def _compressed(folder: Path, extras: Sequence[tuple[Path, str]] = ()) -> bytes:
    """A tar with no end, so that another xz stream can continue it."""
    with TemporaryDirectory() as scratch:
        with tarfile.open(
            path := Path(scratch, "part.tar"), "w", format=tarfile.GNU_FORMAT, dereference=True
        ) as tar:
            for source, name in [*((p, p.name) for p in sorted(folder.iterdir())), *extras]:
                tar.add(source, name)
            end = tar.offset
        return lzma.compress(path.read_bytes()[:end])


def write_pack(out: Path, teachers: Sequence[Path], photos: Sequence[Path]) -> int:
    """Crops fill whatever room is left. Returns how many there are."""
    for path in (*teachers, *photos):
        if not path.exists():
            raise InputError(f"{path} does not exist")
    with TemporaryDirectory() as fixed, TemporaryDirectory() as rest:
        _add_launchers(Path(fixed))
        add_packages(Path(fixed, "site"))
        content = _compressed(Path(fixed), [(path, f"teachers/{path.name}") for path in teachers])
        room, count = MOST_BYTES - len(content) - 4096, 0
        if room < 0:
            raise InputError(f"packages and teachers take {len(content) / 2**20:.1f} MiB of 18")
        Path(rest, "crops").mkdir()
        rows = ["file,gender\n"]
        for crop, gender in _crops(photos):
            if (room := room - len(crop) - _PER_FILE_BYTES) < 0:
                break
            Path(rest, "crops", f"{count:05}.webp").write_bytes(crop)
            rows.append(f"{count:05}.webp,{gender}\n")
            count += 1
        Path(rest, "crops", "labels.csv").write_text("".join(rows), "utf-8")
        content += _compressed(Path(rest)) + lzma.compress(bytes(2 * tarfile.BLOCKSIZE))
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(content)
    return count


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--teacher", type=Path, action="append", default=[])
    parser.add_argument("--data", type=Path, action="append", default=[])
    given = parser.parse_args()
    try:
        crops = write_pack(given.out, given.teacher, given.data)
    except (InputError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"gpu-pack: {error}")
    size = f"{given.out.stat().st_size / 2**20:.2f} MiB"
    print(f"wrote {given.out}: {size}, with {len(given.teacher)} teachers and {crops} crops")
