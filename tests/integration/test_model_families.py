"""Whole searches on the families that have two head branches and attention."""

import shutil

import pytest
import yaml
from ultralytics import YOLO
from ultralytics.utils import ROOT

import rankcut
from rankcut.model.checkpoint import Checkpoint, read_arch, serialize_checkpoint
from tests.support.constants import IMAGE_SIZE
from tests.support.models import build_calibrated_network

NARROW_SCALE = [0.33, 0.125, 1024]  # depth, width, maximum channels


def write_narrow_checkpoint(config_name, directory):
    config = yaml.safe_load((ROOT / "cfg/models" / config_name).read_text())
    yaml_path = directory / "narrow.yaml"
    yaml_path.write_text(yaml.safe_dump(config | {"scales": {"n": NARROW_SCALE}, "scale": "n"}))
    network = build_calibrated_network(read_arch(yaml_path, 1))
    for branch in network.branches:
        for level in getattr(network.model[-1], branch)["cls_head"]:
            level[-1].bias.data.fill_(-3)
    checkpoint = Checkpoint(network, ("object",), {"imgsz": IMAGE_SIZE, "epochs": 1})
    checkpoint_path = directory / "narrow.pt"
    checkpoint_path.write_bytes(serialize_checkpoint(checkpoint))
    return checkpoint_path


def write_predicted_dataset(checkpoint_path, source, directory, nms):
    """Label the images of `source` with the model's own detections, in place of training it."""
    shutil.copytree(source / "images", directory / "images")
    image_paths = sorted(directory.glob("images/*/*.png"))
    results = YOLO(checkpoint_path).predict(image_paths, conf=1e-3, iou=0.7, max_det=3, nms=nms)
    for image_path, result in zip(image_paths, results, strict=True):
        result.save_txt(directory / "labels" / image_path.parent.name / f"{image_path.stem}.txt")
    splits = {name: f"images/{name}" for name in ("train", "val", "test")}
    data_path = directory / "data.yaml"
    data_path.write_text(yaml.safe_dump(splits | {"names": ["object"]}))
    return data_path


@pytest.mark.parametrize(
    ("config_name", "head"),
    [("26/yolo26.yaml", "one-to-many"), ("v10/yolov10n.yaml", "one-to-one")],
)
def test_search_prunes_distills_and_exports(config_name, head, data, tmp_path, fake_timer):
    checkpoint_path = write_narrow_checkpoint(config_name, tmp_path)
    nms = False if head == "one-to-one" else None
    data_path = write_predicted_dataset(checkpoint_path, data.parent, tmp_path / "data", nms)
    settings = {"budget": "flops=0.85", "trials": 2, "proxy_epochs": 0.25, "final_epochs": 0.5}
    run_path = tmp_path / "run"
    result = rankcut.search(
        checkpoint_path, data_path, out=run_path, head=head, device="cpu", **settings
    )

    assert all(trial.checkpoint for trial in result.trials)
    assert result.trials[-1].steps > 0
    assert result.winner.flops <= 0.85 * result.baseline.flops
    assert result.confirmed.after.head == head
    assert result.confirmed.after.ap.value > 2

    exported_path = run_path / "best/model.pt"
    comparison = rankcut.compare(exported_path, exported_path, data_path, device="cpu")
    assert comparison.after.ap.value == pytest.approx(result.confirmed.after.ap.value)
    assert comparison.after.flops == result.winner.flops
