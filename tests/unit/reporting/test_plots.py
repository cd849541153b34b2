import pytest
from matplotlib.figure import Figure

from rankcut.reporting.plots import label_points

pytestmark = pytest.mark.quick


def test_labels_of_crowded_points_do_not_overlap():
    axes = Figure().subplots()
    axes.set(xlim=(0, 1), ylim=(0, 1))
    label_points(axes, [(f"trial {index}", 0.5 + index / 200, 0.5) for index in range(8)], 9)
    extents = [text.get_window_extent() for text in axes.texts]
    assert len(extents) >= 3
    assert all(extent.count_overlaps(extents) == 1 for extent in extents)
