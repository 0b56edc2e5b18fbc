import numpy as np

from sfumato.benchmarks.quality.schemes import rows


def test_errors_are_set_side_by_side_for_each_classifier_and_group():
    male, races = np.arange(4) % 2 == 1, np.array(["black", "black", "white", ""])
    right = np.ones((5, 4), bool)
    flawed = right.copy()
    flawed[:2, 0] = False
    table = {name: cells for name, *cells in rows({"E1": flawed, "E3": right}, male, races)}
    assert table["Error of classifier 2"] == [4, "25.0%", "0.0%"]
    assert table["Mean error: Black"] == table["Mean error: women"] == [2, "20.0%", "0.0%"]
    assert table["Mean error: White"] == [1, "0.0%", "0.0%"]
    assert table["Diversity"] == [4, "0.250", "0.000"] and len(table) == 11
