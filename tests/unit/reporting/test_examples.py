import numpy as np
import pytest

from rankcut.reporting.examples import compute_disagreement

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("other_rows", "expected"),
    [
        pytest.param([[0, 0, 10, 10, 0.9, 0]], 0, id="identical"),
        pytest.param([[2, 0, 12, 10, 0.9, 0]], 0.6 / 2.8, id="shifted"),
        pytest.param([], 0.9 / 1.9, id="missing"),
        pytest.param([[0, 0, 10, 10, 0.9, 1]], 1.8 / 2.8, id="other class"),
    ],
)
def test_disagreement_weights_unmatched_detections_by_confidence(other_rows, expected):
    rows = np.array([[0, 0, 10, 10, 0.9, 0]])
    assert compute_disagreement(rows, np.reshape(other_rows, (-1, 6))) == pytest.approx(expected)
