import numpy as np
from matplotlib.figure import Figure

from tfrl.training.curve import draw_curve


def test_a_bandit_s_curve_shows_regret_between_rows_and_marks_both_kinds_of_change(monkeypatch, tmp_path):
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.extend(figure.axes[0].get_children()[:3]))
    rows = [{"steps": 10, "regret_per_decision": 3.0}, {"steps": 30, "regret_per_decision": 2.0}]
    draw_curve(
        tmp_path / "curve.png", rows, [{"kind": "true", "noticed_at": 12}, {"kind": "detected", "noticed_at": 15}]
    )
    regret, true, detected = drawn
    np.testing.assert_allclose(regret.get_xydata(), [[10, 3], [30, 1.5]])
    assert [(line.get_label(), line.get_segments()[0][0, 0]) for line in (true, detected)] == [
        ("true change", 12),
        ("detected change", 15),
    ]
