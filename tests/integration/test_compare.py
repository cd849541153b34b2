"""`rankcut compare` on a dataset, with exports and with models that differ."""

from dataclasses import replace

import numpy as np
import pytest

import rankcut
from rankcut.errors import InputError
from rankcut.model.checkpoint import build_untrained_network, read_checkpoint, serialize_checkpoint
from rankcut.space.changes import Change, apply_plan
from tests.support.exports import write_onnx


def save_checkpoint(checkpoint, path):
    path.write_bytes(serialize_checkpoint(checkpoint))
    return path


@pytest.mark.parametrize(
    ("name", "message"),
    [("empty.onnx", "its classes"), ("missing.onnx", "no file"), ("x.torchscript", "execute code")],
)
def test_compare_rejects_unusable_export(name, message, weights, data, tmp_path):
    (tmp_path / "empty.onnx").touch()
    with pytest.raises(InputError, match=message):
        rankcut.compare(weights, tmp_path / name, data)


def test_yolov10_export_has_same_ap_without_end2end_metadata(data, tmp_path):
    label_path = data.parent / "labels/test/0.txt"
    class_index, x, y, width, height = np.loadtxt(label_path, ndmin=2)[0]
    corners = np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
    rows = np.zeros((300, 6))
    rows[0] = *(64 * corners), 0.9, class_index
    old_path = write_onnx(tmp_path / "old.onnx", rows)
    new_path = write_onnx(tmp_path / "new.onnx", rows, end2end=True)
    comparison = rankcut.compare(old_path, new_path, data)
    assert comparison.before.ap.value == comparison.after.ap.value > 0


def test_models_are_compared_on_shared_classes(weights, data, tmp_path, fake_timer):
    """Class 0 is "disc" in the first model and "star" in the second."""
    checkpoint = read_checkpoint(weights)
    renamed = replace(checkpoint, names=("star", *checkpoint.names[1:]))
    renamed_path = save_checkpoint(renamed, tmp_path / "renamed.pt")
    expected = rankcut.compare(weights, weights, data).before.class_ap
    del expected["disc"]
    comparison = rankcut.compare(weights, renamed_path, data)
    assert comparison.before.class_ap == comparison.after.class_ap == pytest.approx(expected)
    assert comparison.unshared_classes == ("disc", "star")
    assert min(expected.values()) > 20


def test_models_on_one_side_must_have_one_architecture(weights, data, tmp_path):
    checkpoint = read_checkpoint(weights)
    pruned_arch = apply_plan(checkpoint.network.arch, [Change.parse("5=width:32")])
    pruned = replace(checkpoint, network=build_untrained_network(pruned_arch))
    pruned_path = save_checkpoint(pruned, tmp_path / "pruned.pt")
    small_path = write_onnx(tmp_path / "small.onnx")
    large_path = write_onnx(tmp_path / "large.onnx", np.ones((7, 336)))
    for side in ([weights, pruned_path], [small_path, large_path], [weights, small_path]):
        with pytest.raises(InputError, match="Models 1 and 2 on one side differ"):
            rankcut.compare(weights, side, data)
