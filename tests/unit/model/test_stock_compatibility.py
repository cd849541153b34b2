"""A result's checkpoint and yaml work in Ultralytics wherever its baseline's do."""

import io
import pickletools
import re
import zipfile
from dataclasses import replace

import onnxruntime
import pytest
import torch
import yaml
from torch import nn
from ultralytics import YOLO
from ultralytics.nn import tasks

from rankcut.blocks import BLOCKS
from rankcut.data import demo
from rankcut.deploy.files import write_model
from rankcut.errors import InputError
from rankcut.layers import get_hidden_channels
from rankcut.model.checkpoint import (
    Checkpoint,
    read_arch,
    read_checkpoint,
    serialize_checkpoint,
    to_ultralytics_model,
)
from rankcut.model.head_selection import select_head
from rankcut.model.network import Network
from rankcut.prune.candidate import CandidateBuilder
from rankcut.space.changes import Change, apply_plan
from rankcut.space.reductions import REDUCTIONS
from rankcut.space.search_space import SearchSpace
from rankcut.space.yaml_config import parse_arch, serialize_arch
from rankcut.space.yaml_export import build_export_config, is_trainable_without_rankcut
from tests.support.models import FULL_SEARCH_SPACE, apply_changes, build_calibrated_network
from tests.support.stock_ultralytics import (
    build_with_stock_ultralytics,
    create_small_yolov8_arch,
    run_at_odd_sizes,
)

pytestmark = pytest.mark.usefixtures("ultralytics_guard")

NAMED_PLANS = {
    "levels": "head=levels:1",
    "no middle level": "head=drop:1",
    "no coarsest level": "head=drop:2 9=psa",
    "pruned dual": "6=hidden:8 6=dual head=drop:2",
}
DETECTION_REDUCTIONS = [name for name in REDUCTIONS if name not in ("extra", "proto")]
CUSTOM_PLAN = "4=dual 6=dual-sum head=box:16 head=levels:1"  # not buildable without rankcut


@pytest.fixture(scope="module")
def small_arch():
    return create_small_yolov8_arch()


def serialize_result(network):
    return serialize_checkpoint(Checkpoint(network, demo.CLASS_NAMES, {}))


def save_checkpoint(network, path, **overrides):
    checkpoint = torch.load(io.BytesIO(serialize_result(network)), weights_only=False)
    torch.save(checkpoint | overrides, path)
    return path


def list_options(arch, name):
    return [change for change in FULL_SEARCH_SPACE.list_changes(arch) if change.name == name]


def get_pickled_packages(content):
    """Return the top-level packages of the globals that checkpoint `content` refers to."""
    pickle_bytes = zipfile.ZipFile(io.BytesIO(content)).read("archive/data.pkl")
    return {
        re.split("[. ]", argument)[0]
        for opcode, argument, _ in pickletools.genops(pickle_bytes)
        if opcode.name == "GLOBAL"
    }


def contains_silu(model):
    return any(isinstance(module, nn.SiLU) for module in model.modules())


@pytest.mark.parametrize(
    "name", list(dict.fromkeys([*BLOCKS, *DETECTION_REDUCTIONS, *NAMED_PLANS]))
)
def test_checkpoint_has_only_stock_classes_and_accepts_odd_sizes(name, small_arch):
    parent = replace(small_arch.with_row(4, replace(small_arch.rows[4], repeats=2)), imgsz=128)
    options = list_options(parent, name)
    arch = apply_plan(parent, options[-1:]) if options else apply_changes(parent, NAMED_PLANS[name])
    assert arch != parent
    content = serialize_result(Network(arch))
    assert get_pickled_packages(content) == {"__builtin__", "collections", "torch", "ultralytics"}
    run_at_odd_sizes(torch.load(io.BytesIO(content), weights_only=False)["model"].float())
    if is_trainable_without_rankcut(arch):
        run_at_odd_sizes(build_with_stock_ultralytics(arch))


@pytest.mark.parametrize(
    ("yaml_name", "plan"),
    [
        ("yolov8n.yaml", "head=levels:2"),
        ("yolov10n.yaml", "head=levels:1"),
        ("yolo26n.yaml", "head=drop:2"),
    ],
)
def test_rebuilt_model_without_coarsest_level_accepts_odd_sizes(yaml_name, plan):
    arch = apply_changes(read_arch(yaml_name, 3), plan)
    original = to_ultralytics_model(build_calibrated_network(arch))
    rebuilt = build_with_stock_ultralytics(arch)
    rebuilt.load_state_dict(original.state_dict())
    image = torch.rand(1, 3, 64, 96)
    torch.testing.assert_close(rebuilt(image)[0], original(image)[0])
    assert original.stride.max() == 32
    assert rebuilt.stride.max() < 32
    run_at_odd_sizes(rebuilt)
    assert parse_arch(build_export_config(arch)) == arch


def test_rebuilt_model_with_only_middle_level_accepts_odd_sizes(small_arch):
    two_levels = apply_changes(small_arch, "head=drop:2")
    arch = apply_plan(two_levels, [Change.parse("head=drop:0")], stock=True)
    run_at_odd_sizes(build_with_stock_ultralytics(arch))
    assert parse_arch(build_export_config(arch)) == arch


def test_result_keeps_input_size_until_retrained_at_another(small_arch, tmp_path):
    network = build_calibrated_network(replace(small_arch, imgsz=96))
    checkpoint = Checkpoint(network, demo.CLASS_NAMES, {"imgsz": 128})
    onnx_path = write_model(checkpoint, small_arch, tmp_path / "onnx", "onnx")
    assert onnxruntime.InferenceSession(onnx_path).get_inputs()[0].shape == [1, 3, 96, 96]
    assert YOLO(save_checkpoint(network, tmp_path / "model.pt")).overrides["imgsz"] == 96
    retrained_path = save_checkpoint(network, tmp_path / "retrained.pt", train_args={"imgsz": 160})
    assert read_checkpoint(retrained_path).imgsz == 160


def test_model_that_rejects_odd_sizes_requires_rankcut_to_rebuild():
    # The area attention of yolo12 needs even feature map sizes.
    arch = apply_changes(read_arch("yolo12n.yaml"), "head=levels:2")
    with pytest.raises(KeyError, match="import rankcut"):
        build_with_stock_ultralytics(arch)
    assert arch.is_stock
    assert not is_trainable_without_rankcut(arch)
    model = tasks.DetectionModel(build_export_config(arch), verbose=False)
    assert model.stride.tolist() == [8, 16, 32]


def test_custom_model_rebuilt_with_rankcut_keeps_weights_and_stride(small_arch, tmp_path):
    network = build_calibrated_network(apply_changes(small_arch, CUSTOM_PLAN))
    loaded = YOLO(save_checkpoint(network, tmp_path / "model.pt")).model
    # Ultralytics' trainer rebuilds a model with these two calls.
    rebuilt = tasks.DetectionModel(loaded.yaml, verbose=False)
    rebuilt.load(loaded)
    torch.testing.assert_close(rebuilt.state_dict(), loaded.state_dict())
    assert rebuilt.stride.max() == 32
    assert not any(type(module).__module__.startswith("rankcut") for module in rebuilt.modules())


def test_checkpoint_with_pickled_rankcut_classes_loads(small_arch, tmp_path):
    network = build_calibrated_network(apply_changes(small_arch, CUSTOM_PLAN))
    model = tasks.DetectionModel(serialize_arch(network.arch), verbose=False)
    # rankcut 0.1 pickled DualConv and DualSumConv themselves.
    for index in (4, 6):
        model.model[index].m = network.model[index].m
    model.load_state_dict(network.state_dict())
    loaded = read_checkpoint(save_checkpoint(network, tmp_path / "model.pt", model=model)).network
    torch.testing.assert_close(loaded.state_dict(), network.state_dict())


@pytest.mark.parametrize("name", BLOCKS)
def test_block_adds_no_silu_to_relu_model(name, small_arch, tmp_path):
    relu_arch = replace(small_arch, activation="nn.ReLU()")
    arch = apply_plan(relu_arch, list_options(relu_arch, name)[-1:])
    assert arch != relu_arch
    path = save_checkpoint(Network(arch), tmp_path / "model.pt")
    models = [Network(arch), YOLO(path).model, read_checkpoint(path).network]
    if is_trainable_without_rankcut(arch):
        models.append(build_with_stock_ultralytics(arch))
    assert not any(map(contains_silu, models))


def test_relu_cib_can_be_pruned(small_arch):
    arch = apply_changes(replace(small_arch, activation="nn.ReLU()"), "8=cib-lk")
    builder = CandidateBuilder(build_calibrated_network(arch))
    child = builder.build_candidate([Change.parse("8=hidden:8")])
    assert get_hidden_channels(child.arch.rows[8]) == 8
    assert not contains_silu(child)


def test_stock_search_space_excludes_block_with_hardcoded_silu():
    arch = read_arch("yolo11n.yaml")
    space = SearchSpace(("cib-lk",), stock=True)
    assert space.list_changes(arch)
    assert not space.list_changes(replace(arch, activation="nn.ReLU()"))


@pytest.mark.parametrize(
    ("version", "end2end", "expected_branch"),
    [
        ("8.4.141", None, "one2one"),
        ("8.4.142", None, "one2many"),
        ("8.4.100", False, "one2many"),
        ("8.4.190", True, "one2one"),
    ],
)
def test_checkpoint_loads_with_deployed_branch(
    version, end2end, expected_branch, tiny_yaml, tmp_path
):
    config = yaml.safe_load(tiny_yaml.read_text()) | {"end2end": True}
    model = tasks.DetectionModel(config, verbose=False)
    if end2end is not None:
        model.end2end = end2end
    torch.save({"model": model, "version": version}, tmp_path / "best.pt")
    assert read_checkpoint(tmp_path / "best.pt").network.branch == expected_branch


def test_select_head_switches_branch(small_arch, tmp_path):
    one_to_one = build_calibrated_network(apply_changes(small_arch, "head=nms-free"))
    one_to_many = select_head(one_to_one, one_to_one=False)
    restored = select_head(one_to_many, one_to_one=True)
    image = torch.rand(1, 3, 64, 64)
    expected = one_to_one.predict_all_branches(image)
    assert torch.equal(one_to_many(image).logits, expected["one2many"].logits)
    assert torch.equal(restored(image).logits, expected["one2one"].logits)
    path = save_checkpoint(one_to_many, tmp_path / "model.pt")
    assert read_checkpoint(path).network.branch == "one2many"
    with pytest.raises(InputError, match="no one-to-one head"):
        select_head(Network(small_arch), one_to_one=True)
