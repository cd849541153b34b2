"""Every entry of the layer registry: pruned, trained, rebuilt by Ultralytics and exported."""

from copy import deepcopy

import onnxruntime
import pytest
import torch
import yaml
from ultralytics import YOLO
from ultralytics.engine import exporter

from rankcut.measure.complexity import compute_complexity
from rankcut.prune.candidate import CandidateBuilder
from rankcut.space.yaml_config import parse_arch
from rankcut.space.yaml_export import to_yaml
from rankcut.train.loop import TrainingOptions, train_module
from tests.support.layer_examples import (
    EXAMPLES,
    IMAGES,
    build_random_network,
    compute_training_outputs,
    create_example_arch,
    get_example_site,
    list_largest_reductions,
)
from tests.support.models import FULL_SEARCH_SPACE


def assert_training_updates_all_kernels(network, site):
    def compute_loss(images):
        return compute_training_outputs(network, images).square().mean()

    initial_state = deepcopy(network.model[site].state_dict())
    train_module(network, compute_loss, iter([(IMAGES,)]), 1, 1e-3, TrainingOptions())
    unchanged_kernels = {
        name
        for name, tensor in network.model[site].state_dict().items()
        if tensor.ndim == 4 and torch.equal(tensor, initial_state[name])
    }
    assert unchanged_kernels <= {"dfl.conv.weight"}  # which is constant


# Users export results with Ultralytics, which calls torch's deprecated ONNX exporter.
@pytest.mark.filterwarnings("ignore:You are using the legacy TorchScript-based ONNX export")
@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch.onnx")
@pytest.mark.usefixtures("ultralytics_guard")
@pytest.mark.parametrize("name", EXAMPLES)
def test_pruned_layer_trains_round_trips_and_exports(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a model built from a yaml is exported to the working directory
    monkeypatch.setattr(exporter, "file_size", lambda path: 1)  # it rejects files under 0.1 MB
    arch = create_example_arch(name)
    site = get_example_site(name)
    plan = list_largest_reductions(arch, site)
    changes = FULL_SEARCH_SPACE.list_changes(arch)
    plan += [change for change in changes if change.name in ("light", "cib-lk")]
    builder = CandidateBuilder(build_random_network(arch), [IMAGES])
    network = deepcopy(builder.build_candidate(plan, fit_steps=1))
    assert compute_complexity(network.arch).flops < compute_complexity(arch).flops
    assert_training_updates_all_kernels(network, site)

    yaml_path = tmp_path / "model.yaml"
    yaml_path.write_text(to_yaml(network.arch, {}))
    assert parse_arch(yaml.safe_load(yaml_path.read_text())) == network.arch
    model = YOLO(yaml_path)
    assert model.task == arch.task
    packages = {type(module).__module__.partition(".")[0] for module in model.model.modules()}
    assert packages == {"torch", "ultralytics"}

    model.model.load_state_dict(network.state_dict())
    session = onnxruntime.InferenceSession(model.export(format="onnx", imgsz=64, simplify=False))
    scores = torch.tensor(session.run(None, {"images": IMAGES[:1].numpy()})[0])[:, 4:7].mT
    torch.testing.assert_close(scores, network(IMAGES[:1]).logits.sigmoid(), atol=1e-4, rtol=1e-3)
