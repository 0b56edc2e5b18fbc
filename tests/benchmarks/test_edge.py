import pytest

from sfumato.benchmarks.edge.verdict import faults, memory_facts

GAP = [["09:30:01Z", "09:30:07Z"]]
WHOLE = {"frames": 300, "decoded": 300, "seconds": 60, "holes": [], "logged_gaps": []}
RESTARTED = WHOLE | {"holes": GAP, "logged_gaps": GAP}


@pytest.mark.parametrize(
    ("restarted", "other", "samples_mb", "fault"),
    [
        (RESTARTED, WHOLE, [300] + [400] * 4 + [480] + [400] * 4, None),
        (RESTARTED, WHOLE, range(400, 450, 5), "grew"),
        (RESTARTED, WHOLE, [400] * 5 + [510] + [400] * 4, "reached 510"),
        (RESTARTED, RESTARTED, [400] * 10, "b has 1 gaps"),
        (RESTARTED | {"logged_gaps": []}, WHOLE, [400] * 10, "a's log"),
        (RESTARTED, WHOLE | {"decoded": 299}, [400] * 10, "299 of 300"),
        (RESTARTED, WHOLE | {"seconds": 40}, [400] * 10, "only 40"),
    ],
)
def test_only_the_restarted_cameras_logged_gap_is_allowed(restarted, other, samples_mb, fault):
    memory = memory_facts(list(samples_mb), max(samples_mb))
    found = faults({"a": restarted, "b": other}, memory, "a", 60)
    assert [fault in text for text in found] == ([True] if fault else [])
