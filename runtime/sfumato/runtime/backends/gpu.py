"""The back end around any GPU runner. Buffers stay on the device until they are downloaded."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from sfumato.kernels import pixels
from sfumato.kernels.candidates import (
    ENTRY,
    HEADER_BYTES,
    Candidates,
    pick,
    read_entries,
    read_header,
)
from sfumato.kernels.rows import copy_rows
from sfumato.runtime.backend import Backend
from sfumato.runtime.bundle import Bundle
from sfumato.runtime.errors import BackendError, ModelError
from sfumato.runtime.gpu.buckets import MOST_PIXELS
from sfumato.runtime.gpu.device import FLOAT32, UINT8, Device, DeviceArray
from sfumato.runtime.gpu.networks import Networks, Runner
from sfumato.runtime.layers import Layer

_LEAST_ROOM = 1024  # For candidates. A face gives a dozen or two.


def _expect(array: DeviceArray, dtype: np.dtype, *shape: int | None) -> None:
    """A kernel would read past a wrong buffer, and that fault takes the whole device with it."""
    sizes = zip(shape, array.shape, strict=False)
    if (array.dtype, len(array.shape)) != (dtype, len(shape)) or any(
        wanted not in (None, size) for wanted, size in sizes
    ):
        raise ValueError(f"a {array.shape} {array.dtype} buffer is not {shape} {dtype}")


def _kinds(arrays: Sequence[DeviceArray]) -> Iterable[DeviceArray]:
    """One array of each shape and type."""
    return {(array.shape, array.dtype): array for array in arrays}.values()


class GpuPixels(Backend):
    """Everything but the networks."""

    on_gpu = True
    max_batch = 512  # `run` cuts it into buckets.
    max_pixels = MOST_PIXELS

    def __init__(self, device: Device) -> None:
        self.device = device
        self._room = _LEAST_ROOM

    def frame_memory(self, nbytes: int) -> np.ndarray | None:
        return self.device.frame_memory(nbytes)

    def upload(self, array: np.ndarray) -> DeviceArray:
        with self.device.owned("an upload"):
            return self.device.upload(array)

    def download_all(self, buffers: Sequence[DeviceArray]) -> list[np.ndarray]:
        with self.device.owned("a download"):
            return self.device.download(buffers) if buffers else []

    def copy(self, frame: DeviceArray) -> DeviceArray:
        with self.device.owned("a copy"):
            out = self.device.empty(frame.shape, frame.dtype)
            self.device.launch(copy_rows([(frame.address, out.address, -(-frame.nbytes // 4))]))
        return out

    def stack(self, rows: Sequence[DeviceArray]) -> DeviceArray:
        if len(rows) == 1:
            return rows[0]
        with self.device.owned("stacking"):
            out = self.device.empty((sum([row.shape[0] for row in rows]), *rows[0].shape[1:]))
            for row in _kinds(rows):
                _expect(row, FLOAT32, None, *out.shape[1:])
            spans, address = [], out.address
            for row in rows:
                spans.append((row.address, address, row.nbytes // 4))
                address += row.nbytes
            self.device.launch(copy_rows(spans))
        return out

    def split(self, batch: DeviceArray) -> list[DeviceArray]:
        """Copies, since a track that kept a view of one row would keep the whole batch."""
        if batch.shape[0] == 1:
            return [batch]
        with self.device.owned("splitting"):
            _expect(batch, FLOAT32, *batch.shape)
            rows = [self.device.empty((1, *batch.shape[1:])) for _ in range(batch.shape[0])]
            words = batch.row_words
            spans = [(batch.address + 4 * n * words, r.address, words) for n, r in enumerate(rows)]
            self.device.launch(copy_rows(spans))
        return rows

    def warp(
        self,
        frames: Sequence[DeviceArray],
        transforms: Sequence[np.ndarray],
        size: tuple[int, int],
        black_border: bool = False,
    ) -> DeviceArray:
        with self.device.owned("a warp"):
            for frame in _kinds(frames):
                _expect(frame, UINT8, None, None, 3)
            out = self.device.empty((len(frames), 3, int(size[1]), int(size[0])))
            self.device.launch(pixels.warp(frames, transforms, out, black_border))
        return out

    def run(self, graph: str, inputs: Mapping[str, DeviceArray]) -> dict[str, DeviceArray]:
        raise BackendError("this back end has no networks")

    def candidates(
        self, runs: Sequence[Sequence[DeviceArray]], least_score: float
    ) -> list[Candidates]:
        """One table for all runs. If it turns out too small, they are searched once more."""
        device = self.device
        with device.owned("decoding the detector's maps"):
            for maps in runs:
                for level in maps:
                    _expect(level, FLOAT32, maps[0].shape[0], 16, None, None)
            while runs:
                room = self._room
                table = device.empty((HEADER_BYTES + room * ENTRY.itemsize,), UINT8)
                device.upload(np.zeros(HEADER_BYTES, UINT8), table)
                device.launch(pick(runs, least_score, table))
                (content,) = device.download([table])
                count, sound = read_header(content)
                if not sound:
                    raise ValueError("the detector returned values that are not finite")
                # It shrinks slowly, since busy and quiet batches take turns.
                self._room = max(_LEAST_ROOM, 2 * count, room - room // 16)
                if count <= room:
                    return read_entries(content, [maps[0].shape[0] for maps in runs])
        return []

    def quantise_all(self, batch: DeviceArray) -> DeviceArray:
        with self.device.owned("quantising"):
            _expect(batch, FLOAT32, None, 3, None, None)
            out = self.device.empty((batch.shape[0], *batch.shape[2:], 3), UINT8)
            self.device.launch(pixels.quantise(batch, out))
        return out

    def quantise(self, patch: DeviceArray) -> DeviceArray:
        frames = self.quantise_all(patch)
        return frames._replace(shape=frames.shape[1:], nbytes=frames.nbytes // frames.shape[0])

    def compose(
        self,
        frame: DeviceArray,
        patch: DeviceArray,
        alpha: DeviceArray,
        transform: np.ndarray,
        opacity: float = 1,
    ) -> None:
        with self.device.owned("composing"):
            _expect(frame, UINT8, None, None, 3)
            _expect(patch, FLOAT32, 1, 3, patch.shape[-1], None)
            _expect(alpha, FLOAT32, 1, 1, alpha.shape[-1], None)
            self.device.launch(pixels.compose(frame, patch, alpha, transform, opacity))

    def fill(self, frame: DeviceArray, box: tuple[int, int, int, int], grey: int) -> None:
        with self.device.owned("masking"):
            _expect(frame, UINT8, None, None, 3)
            self.device.launch(pixels.fill(frame, box, grey))

    def close(self) -> None:
        with suppress(BackendError, ModelError), self.device.owned("closing"):
            self.device.synchronize()
            self._release()
            self.device.retire()

    def _release(self) -> None:
        """Drop what lies on the device, while it is still owned."""


class GpuBackend(GpuPixels):
    """Once this is made, every kernel is loaded and every shape has run and been checked."""

    def __init__(self, bundle: Bundle, device: Device, runner: Runner) -> None:
        super().__init__(device)
        self.name, self._runner = runner.name, runner
        if bundle.manifest.profile != "compact":
            self.max_batch = 64  # One face's maps take 30 MB.
        self._networks: Networks | None = None
        try:
            self._load_kernels()
            with device.owned(f"starting {self.name}"):
                self._networks = Networks(bundle, device, runner)
        except (BackendError, ModelError) as error:
            self.close()
            raise BackendError(str(error)) from error
        self.parity, self.disabled = self._networks.parity, self._networks.disabled
        self.graphs = frozenset(self.parity)

    def _load_kernels(self) -> None:
        frame = self.upload(np.zeros((8, 8, 3), np.uint8))
        patch = self.warp([self.copy(frame)], [np.eye(2, 3)], (8, 8))
        alpha = self.upload(np.ones((1, 1, 8, 8), np.float32))
        self.compose(self.quantise(patch), patch, alpha, np.eye(2, 3))
        self.fill(frame, (0, 0, 8, 8), 0)
        self.candidates([[self.upload(np.zeros((1, 16, 1, 1), np.float32))] * 3], 1)

    def run(self, graph: str, inputs: Mapping[str, DeviceArray]) -> dict[str, DeviceArray]:
        with self.device.owned(f"the {graph}"):
            assert self._networks
            return self._networks.run(graph, inputs)

    def profile(self, graph: str, inputs: Mapping[str, DeviceArray]) -> list[Layer]:
        with self.device.owned(f"profiling the {graph}"):
            assert self._networks
            return self._networks.profile(graph, inputs)

    def _release(self) -> None:
        self._networks = None
        self._runner.close()
