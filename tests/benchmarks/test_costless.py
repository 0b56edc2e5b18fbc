import numpy as np

from sfumato.benchmarks.costless import costless_engine
from sfumato.pipeline import Job, Options, Stream


def test_one_face_is_protected_in_any_picture_and_no_network_runs_twice(monkeypatch):
    with costless_engine(None, "cpu") as engine:
        engine.warm_up()
        monkeypatch.setattr(engine.backend, "_session", None)
        for shape in ((240, 320, 3), (480, 640, 3), (720, 1280, 3), (1080, 1920, 3)):
            jobs = [Job(np.zeros(shape, np.uint8), Options(), Stream()) for _ in range(2)]
            for result in engine.process(jobs):
                assert [face.status for face in result.faces] == ["protected"]
