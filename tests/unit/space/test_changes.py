"""Parsing changes, and applying them to stock architectures."""

import pytest
import torch
import yaml
from ultralytics.nn.tasks import DetectionModel

import rankcut
from rankcut.errors import InputError
from rankcut.measure.complexity import compute_complexity
from rankcut.model.checkpoint import read_arch
from rankcut.model.network import Network
from rankcut.prune.candidate import CandidateBuilder
from rankcut.space.changes import Change
from rankcut.space.yaml_config import parse_arch, serialize_arch
from tests.support.models import apply_changes, build_calibrated_network, get_parameter_shapes


def test_block_replacements_reproduce_the_papers_ablation_table():
    arch = read_arch("yolov8s.yaml")
    table = []
    for changes in ("", "head=light", "5=scdown 7=scdown 19=scdown", "8=cib 21=cib"):
        arch = apply_changes(arch, changes)
        complexity = compute_complexity(arch)
        table.append((complexity.params, round(complexity.flops / 1e9, 2)))
    assert table == [
        (11_156_544, 28.60),
        (9_858_624, 23.51),
        (8_033_856, 22.21),
        (6_219_840, 20.76),
    ]


def test_block_replacements_turn_yolov8s_into_yolov10s():
    changes = "5=scdown 7=scdown 19=scdown 8=cib-lk 21=cib-lk 9=psa head=light head=nms-free"
    arch = apply_changes(read_arch("yolov8s.yaml"), changes)
    expected_shapes = get_parameter_shapes(DetectionModel("yolov10s.yaml", verbose=False))
    assert arch.is_stock
    assert get_parameter_shapes(Network(arch)) == expected_shapes


def test_cib_replacement_preserves_the_yolov8_head():
    arch = read_arch("yolov8n.yaml")
    model = DetectionModel(serialize_arch(apply_changes(arch, "8=cib")), verbose=False)
    assert get_parameter_shapes(model.model[-1]) == get_parameter_shapes(Network(arch).model[-1])


@pytest.mark.parametrize(
    ("level", "strides", "row_count"), [(0, (16, 32), 23), (1, (8, 32), 23), (2, (8, 16), 20)]
)
def test_dropping_a_level_preserves_the_other_levels_predictions(level, strides, row_count):
    parent = build_calibrated_network(read_arch("yolov8n.yaml", 3))
    child = CandidateBuilder(parent).build_candidate([Change.parse(f"head=drop:{level}")])
    images = torch.rand(1, 3, 64, 64)
    expected = parent(images)
    is_kept_anchor = expected.strides[:, 0] != 8 * 2**level
    assert (child.strides, len(child.arch.rows)) == (strides, row_count)
    assert torch.equal(child(images).logits, expected.logits[:, is_kept_anchor])


@pytest.mark.quick
def test_dropping_a_level_removes_the_layers_that_feed_only_it(tiny_yaml):
    config = yaml.safe_load(tiny_yaml.read_text())
    config["head"][3:] = [
        [-1, 1, "Conv", [16, 3]],
        [10, 1, "Conv", [32, 3, 2]],
        [[11, 12], 1, "Detect", ["nc"]],
    ]
    parent = build_calibrated_network(parse_arch(config))
    child = CandidateBuilder(parent).build_candidate([Change.parse("head=drop:0")])
    images = torch.rand(1, 3, 64, 64)
    assert [row.sources for row in child.arch.rows[10:]] == [(9,), (10,), (11,)]
    assert torch.equal(child(images).logits, parent(images).logits[:, 64:])


@pytest.mark.quick
@pytest.mark.parametrize(("name", "level"), [("v8n-seg", 0), ("26n-seg", 0), ("26n-seg", 1)])
def test_levels_that_mask_prototypes_read_cannot_be_dropped(name, level):
    with pytest.raises(InputError, match="the mask prototypes are computed from"):
        apply_changes(read_arch(f"yolo{name}.yaml"), f"head=drop:{level}")


@pytest.mark.quick
@pytest.mark.parametrize("arguments", ["split=0.3", "groups=2:split=0.9", "split=0.01"])
def test_dual_block_accepts_uneven_splits(arguments):
    network = Network(apply_changes(read_arch("yolov8n.yaml"), f"2=dual:{arguments}"))
    assert network.model[2].m[0].cv2(torch.rand(1, 16, 8, 8)).shape == (1, 16, 8, 8)


@pytest.mark.quick
@pytest.mark.parametrize(
    "text",
    ["8=cib", "4=hidden:16", "4=dual:groups=2:split=0.25", "head=box:32:level=0", "head=drop:0",
     "input=size:256", "model=relu"],
)  # fmt: skip
def test_change_text_round_trips(text):
    assert str(Change.parse(text)) == text


@pytest.mark.parametrize(
    ("swap", "message"),
    [
        ("8=nope", "Unknown block"),
        ("0=cib", "Valid sites for cib: 2, 4"),
        ("99=cib", "sites are"),
        ("8", "Unknown block"),
        ("6=width:100", "multiple of 8"),
        ("6=width:512", "up to 128, got 512"),
        ("8=dual:size=2", "no argument"),
        ("8=dual:groups=3", "groups of 1 or 2"),
        ("8=dual-sum:groups=7", "groups"),
        ("x=cib", "Cannot parse"),
    ],
)
def test_invalid_swap_error_names_the_cause(swap, message, tmp_path):
    with pytest.raises(InputError, match=message):
        rankcut.apply("yolov8n.yaml", [swap], tmp_path)
