"""A mistake in the table of modes must give masks, and never a real face."""

from dataclasses import replace

import pytest

from sfumato.pipeline import Mode, Reason, Status
from sfumato.pipeline.protect.faces import Protected
from sfumato.pipeline.protect.modes import MODES
from tests.pipeline.scenes import KEY, is_masked, protect, scene


def idle(kit, faces):
    return faces


def unknown_kind(kit, faces):
    subjects = [getattr(face, "subject", face) for face in faces]
    return [Protected(subject, subject.face.picture.image) for subject in subjects]


def test_every_mode_has_a_row():
    assert set(MODES) == set(Mode)


@pytest.mark.parametrize("mode", list(Mode))
@pytest.mark.parametrize("ending", [(), (idle,), (unknown_kind,)], ids=["missing", "idle", "odd"])
def test_a_mode_without_a_working_last_step_yields_masks(
    engine, portraits, monkeypatch, mode, ending
):
    monkeypatch.setitem(MODES, mode, replace(MODES[mode], steps=MODES[mode].steps[:-1] + ending))
    picture = scene((portraits[0], 100, 40, 200))
    (face,) = protect(engine, picture, mode=mode, key=KEY).faces
    assert (face.status, face.reason, face.crop) == (Status.MASKED, Reason.MODEL_FAULT, None)
    result = protect(engine, picture, mode=mode, key=KEY, output="frame")
    assert is_masked(result.frame, result.faces[0].box)
