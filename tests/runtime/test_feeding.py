"""What a batch asks of a GPU."""

import cv2
import numpy as np
import pytest

from sfumato.pipeline import Job, Options, Stream
from tests.runtime.doubles import machine
from tests.runtime.doubles.host import HostDevice, identity_engine


@pytest.mark.slow
def test_tracked_faces_wait_four_times_at_most_and_little_crosses(monkeypatch, portraits):
    machine.small_buckets(monkeypatch)
    device, frame = HostDevice(), cv2.resize(portraits[0], (224, 192))
    engine, downloads = identity_engine(device), set()
    for size in (1, 9):
        jobs = [Job(frame, Options(), Stream("camera")) for _ in range(size)]
        engine.process(jobs)
        device.counts.clear()
        crops = np.stack([result.faces[0].crop for result in engine.process(jobs)])
        counts = device.counts
        assert counts["synchronisations"] <= 4
        assert counts["bytes up"] < size * (frame.nbytes + 2000)
        assert counts["bytes down"] < crops.nbytes + size * 2000 + 80_000
        downloads.add(counts["downloads"])
    assert len(downloads) == 1
