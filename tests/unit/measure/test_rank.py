"""The numerical rank of a stage."""

import pytest

from rankcut.measure.rank import compute_stage_ranks
from rankcut.model.checkpoint import read_arch
from rankcut.model.network import Network


@pytest.mark.usefixtures("ultralytics_guard")
def test_rank_counts_singular_values_over_half_the_largest():
    network = Network(read_arch("yolov10n.yaml"))
    weight = network.model[2].m[-1].cv2.conv.weight.data.zero_()
    for channel, value in enumerate((2.0, 1.5, 1.01, 0.99, 0.2)):
        weight[channel, channel, 0, 0] = value
    ranks = compute_stage_ranks(network)
    assert (ranks[0].stage, ranks[0].layer, ranks[0].rank) == (1, 2, 3 / 16)
    assert ranks[-1].rank is None  # a CIB stage ends in a depthwise convolution
