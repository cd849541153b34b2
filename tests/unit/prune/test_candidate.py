import pytest
import torch

from rankcut.model.checkpoint import build_untrained_network, read_arch
from rankcut.prune.candidate import CandidateBuilder
from rankcut.space.changes import Change
from tests.support.simulated_device import simulate_device


@pytest.mark.parametrize("device_type", ["cuda", "mps"])
def test_every_block_is_fitted_on_device(device_type, tiny_yaml):
    changes = ["2=cib", "4=dual", "6=dual-sum", "3=scdown", "head=light"]
    with simulate_device(device_type) as gpu:
        network = build_untrained_network(read_arch(tiny_yaml)).to_device(gpu.device)
        builder = CandidateBuilder(network, [torch.rand(4, 3, 32, 32).to(gpu.device)])
        child = builder.build_candidate(map(Change.parse, changes), fit_steps=5)
        assert {value.device for value in child.state_dict().values()} == {gpu.device}
    assert gpu.replay_count == (2 * len(changes) if device_type == "cuda" else 0)
