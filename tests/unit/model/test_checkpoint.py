"""Checkpoints in each form that Ultralytics loads, and the error for each unusable form."""

import argparse
import io
import os
import pathlib
import pickle
import sys
import types
import zipfile
from copy import deepcopy

import numpy as np
import pytest
import torch
import yaml
from torch import nn
from ultralytics import YOLO
from ultralytics.cfg import get_cfg
from ultralytics.nn import modules
from ultralytics.utils.torch_utils import prepare_qat

import rankcut
from rankcut.data import demo
from rankcut.data.loading import read_dataset
from rankcut.errors import InputError
from rankcut.model.checkpoint import read_arch, read_checkpoint, serialize_network
from rankcut.model.unfuse import calibrate_batch_norm
from tests.support.models import CLASS_NAMES, IMAGES, build_model, create_config


@torch.no_grad()
def compute_scores(model):
    raw = model(IMAGES)[1]
    return raw.get("one2one" if model.end2end else "one2many", raw)["scores"].mT


def assert_same_scores(checkpoint, model):
    scores = checkpoint.network(IMAGES).logits
    torch.testing.assert_close(scores, compute_scores(model), atol=1e-4, rtol=1e-4)


@pytest.fixture
def save_and_read(tmp_path):
    def save_and_read_content(content, **options):
        torch.save(content, tmp_path / "model.pt", **options)
        return read_checkpoint(tmp_path / "model.pt")

    return save_and_read_content


@pytest.mark.quick
@pytest.mark.parametrize(
    "stale_settings",
    [{"nc": 80}, {"kpt_shape": [17, 3]}, {"reg_max": 16}, {"channels": 1}, {"end2end": True},
     {"scale": "s"}, {"scale": "q"}, {"scale": ""}, {"activation": "nn.ReLU()"}],
    ids=str,
)  # fmt: skip
def test_layers_override_a_stale_yaml(stale_settings, save_and_read):
    scales = {"s": [1, 2, 64], "n": [1, 1, 64]}
    head = ["Pose", ["nc", "kpt_shape"]]
    model = build_model(head=head, kpt_shape=[4, 2], scales=scales, scale="n")
    model.yaml |= stale_settings
    checkpoint = save_and_read({"model": model})
    assert (checkpoint.names, checkpoint.keypoint_count) == (CLASS_NAMES, 4)
    assert_same_scores(checkpoint, model)


@pytest.mark.quick
def test_unscaled_width_equal_to_the_class_count_loads(save_and_read):
    model = build_model(nc=16)
    model.yaml["width_multiple"] = 0.5
    model.yaml["backbone"][0][3][0] = 15
    assert_same_scores(save_and_read({"model": model}), model)


@pytest.mark.quick
def test_activation_and_eps_set_in_code_are_preserved(save_and_read, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(modules.Conv, "default_act", nn.LeakyReLU(0.2))
        model = build_model()
    model.model[1].bn.eps = 1e-5
    checkpoint = save_and_read({"model": model})
    assert checkpoint.network.arch.activation == "nn.LeakyReLU(negative_slope=0.2)"
    assert_same_scores(checkpoint, model)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ({1: "dog", 0: "cat"}, CLASS_NAMES),
        ({"1": "dog", "0": "cat"}, CLASS_NAMES),
        (["cat", "dog"], CLASS_NAMES),
        ({np.int64(1): np.str_("dog"), np.int64(0): "cat"}, CLASS_NAMES),
        (np.array(CLASS_NAMES), CLASS_NAMES),
        ({0: "cat", 1: "dog", 2: "stale"}, CLASS_NAMES),
        ({1: 7}, ("0", "7")),
        (None, ("0", "1")),
    ],
)
def test_class_names_are_read_by_key(names, expected, save_and_read):
    model = build_model()
    model.names = names
    assert save_and_read({"model": model}).names == expected


@pytest.mark.parametrize(
    "wrap_model",
    [
        lambda model: {"model": None, "ema": model},
        lambda model: {"model": build_model(stage=("C3", [16])), "ema": model},
        lambda model: {"model": nn.DataParallel(model)},
        lambda model: {"model": torch.compile(model, backend="eager")},
        lambda model: {"model": model, "optimizer": torch.optim.SGD(model.parameters())},
    ],
    ids=["ema only", "ema preferred", "DataParallel", "compiled", "optimizer object"],
)
def test_wrapped_models_load(wrap_model, save_and_read):
    model = build_model()
    assert_same_scores(save_and_read(wrap_model(model)), model)


@pytest.mark.quick
def test_pickled_yolo_object_loads(save_and_read, tmp_path):
    torch.save({"model": (model := build_model()), "train_args": {"imgsz": 96}}, tmp_path / "a.pt")
    checkpoint = save_and_read(YOLO(tmp_path / "a.pt"))
    assert checkpoint.imgsz == 96
    assert_same_scores(checkpoint, model)


@pytest.mark.quick
@pytest.mark.parametrize(
    "options", [{}, {"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}], ids=str
)
def test_serialization_options_and_extra_objects_load(options, save_and_read):
    model = build_model().half()
    model.args = get_cfg()
    model.criterion = model.init_criterion()
    model.model[0].register_buffer("total_ops", torch.zeros(1))
    data = pathlib.PureWindowsPath(r"C:\data.yaml")
    train_args = argparse.Namespace(imgsz=np.int64(96), lr0=np.float32(0.5), data=data)
    content = {"model": model, "train_args": train_args, "metrics": np.zeros((2, 2)), "epoch": 3}
    checkpoint = save_and_read(content, **options)
    assert (checkpoint.train_args, checkpoint.epoch) == (
        {"imgsz": 96, "lr0": 0.5, "data": str(data)},
        3,
    )
    assert_same_scores(checkpoint, model.float())


def write_with_renamed_globals(path, content, renames):
    torch.save(content, buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            entry = source.read(name)
            for old, new in renames.items() if name.endswith("data.pkl") else ():
                assert old in entry
                entry = entry.replace(old, new)
            target.writestr(name, entry)
    return path


@pytest.mark.quick
@pytest.mark.parametrize(
    "renames",
    [
        {b"modules.conv\n": b"modules\n", b"cultralytics.utils\n": b"cultralytics.yolo.utils\n"},
        {b"\nDetectionModel\n": b"\nYOLOv10DetectionModel\n"},
        {b"c__builtin__\nset\n": b"cdill._dill\n_load_type\nX\x03\0\0\0set\x85R"},
    ],
    ids=["8.0 module paths", "YOLOv10 fork", "dill"],
)
def test_globals_of_other_writers_load(renames, tmp_path):
    content = {"model": (model := build_model()), "train_args": get_cfg(overrides={"imgsz": 96})}
    checkpoint = read_checkpoint(write_with_renamed_globals(tmp_path / "old.pt", content, renames))
    assert checkpoint.imgsz == 96
    assert_same_scores(checkpoint, model)


@pytest.mark.quick
def test_convolution_bias_before_batch_norm_loads(save_and_read):
    model = build_model()
    model.model[1].conv.bias = nn.Parameter(torch.linspace(-1, 1, 16))
    assert_same_scores(save_and_read({"model": model}), model)


def test_quantization_aware_checkpoint_loads_as_float(save_and_read):
    quantized = deepcopy(model := build_model())
    prepare_qat(quantized, [IMAGES], lambda batch: batch)
    assert_same_scores(save_and_read({"model": quantized}), model)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("settings", "is_nms_free"),
    [
        ({"stage": ("RepNCSPELAN4", [16, 16, 8])}, False),
        ({"stage": ("C2fCIB", [16, True, True]), "head": ["v10Detect", ["nc"]]}, True),
        ({"head": ["v10Detect", ["nc"]]}, False),
        ({"head": ["Segment26", ["nc", 4, 8]], "end2end": True}, False),
        ({"head": ["Pose26", ["nc", "kpt_shape"]], "kpt_shape": [4, 3], "end2end": True}, True),
        ({"head": ["OBB", ["nc", 1]]}, False),
    ],
)
def test_fused_models_load_deterministically(settings, is_nms_free, save_and_read):
    model = build_model(**settings)
    model.end2end = is_nms_free
    checkpoint = save_and_read({"model": model.fuse(verbose=False)})
    assert checkpoint.was_fused and checkpoint.network.arch.is_nms_free == is_nms_free
    assert_same_scores(checkpoint, model)
    reloaded = save_and_read({"model": model})
    assert serialize_network(reloaded.network) == serialize_network(checkpoint.network)


def test_calibrated_fused_model_has_the_same_scores_in_training_mode(data, save_and_read):
    model = build_model().fuse(verbose=False)
    checkpoint = save_and_read({"model": model})
    inputs = []
    checkpoint.network.model[0].register_forward_pre_hook(lambda layer, args: inputs.extend(args))
    samples = read_dataset(data, detect_near_duplicates=False).splits["train"]
    calibrate_batch_norm(checkpoint.network, samples, 32)
    assert_same_scores(checkpoint, model)
    expected = checkpoint.network(inputs[0]).logits
    actual = checkpoint.network.train()(inputs[0]).logits
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


def test_apply_with_data_calibrates_a_fused_model(data, tmp_path):
    model = build_model(nc=3, stage=("C2f", [32]))
    model.names = demo.CLASS_NAMES
    torch.save({"model": model.fuse(verbose=False), "train_args": {"imgsz": 32}}, tmp_path / "a.pt")
    output_path = rankcut.apply(tmp_path / "a.pt", ["2=width:24"], tmp_path / "output", data=data)
    variance = read_checkpoint(output_path).network.model[0].bn.running_var
    assert not torch.allclose(variance, torch.ones(8), atol=0.01)


@pytest.mark.quick
def test_pickled_calls_never_run(save_and_read, tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    model = build_model()
    model.model[0].extra = DirectoryCreator()
    content = {"model": model, "train_args": {"data": DirectoryCreator()}, "x": DirectoryCreator()}
    for is_zip in (True, False):
        assert_same_scores(save_and_read(content, _use_new_zipfile_serialization=is_zip), model)
    assert not (tmp_path / "created").exists()


def add_custom_hook(model):
    sys.modules["custom"].hook = hook = lambda module, inputs, output: 2 * output
    hook.__module__, hook.__qualname__ = "custom", "hook"
    model.model[0].register_forward_hook(hook)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("modify_model", "message"),
    [
        (lambda model: setattr(model.model[0], "conv", nn.Conv2d(1, 8, 3)), "must be 3, got 1"),
        (lambda model: setattr(model.model[0], "act", nn.ReLU()), "activation"),
        (
            lambda model: setattr(model.model[0], "bn", nn.BatchNorm2d(4)),
            r"0.bn.weight is \[4\].*pruning",
        ),
        (
            lambda model: model.model[1].conv.weight.data.fill_(torch.nan),
            "1.conv.weight contains NaN",
        ),
        (lambda model: setattr(model, "names", {1: "cat", 2: "dog"}), "keys 1 to 2"),
        (lambda model: delattr(model, "yaml"), "no yaml"),
        (add_custom_hook, r"custom\.hook"),
    ],
)
def test_unusable_model_error_names_the_cause(modify_model, message, save_and_read, monkeypatch):
    monkeypatch.setitem(sys.modules, "custom", types.ModuleType("custom"))
    modify_model(model := build_model())
    with pytest.raises(InputError, match=message):
        save_and_read({"model": model})


def create_archive(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, "")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("modify_content", "message"),
    [
        (lambda content: content[: len(content) // 2], "truncated"),
        (lambda content: content[:-30], "truncated"),
        (lambda content: b"", "empty"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (lambda content: b"\n<!DOCTYPE html>", "web page"),
        (lambda content: b"\x08\x09\x12\x07pytorch", "not a PyTorch checkpoint"),
        (lambda content: pickle.dumps({}), "torch.save did not write"),
        (lambda content: create_archive("model/constants.pkl"), "TorchScript"),
        (lambda content: create_archive("weights/best.pt"), "no data.pkl"),
    ],
)
def test_corrupt_file_error_names_the_cause(modify_content, message, tmp_path):
    torch.save({"model": build_model()}, path := tmp_path / "model.pt")
    path.write_bytes(modify_content(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        rankcut.rank(path)


@pytest.mark.quick
def test_yolov5_repository_checkpoint_is_rejected(tmp_path):
    renames = {b"ultralytics.nn.tasks\n": b"models.yolo\n"}
    path = write_with_renamed_globals(tmp_path / "a.pt", {"model": build_model()}, renames)
    with pytest.raises(InputError, match="YOLOv5"):
        read_checkpoint(path)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("config", "message"),
    [
        (create_config(stage=("CBAM", [16])), "Layer 2 is a CBAM"),
        (create_config(stage=("MyBlock", [16])), "Layer 2 is a MyBlock"),
        (create_config(scales={"n": [1, 1, 64]}, scale="x"), "`scale` must be one of n, got 'x'"),
        ({"train": "images", "nc": 2}, "no `backbone`"),
    ],
)
def test_unusable_yaml_error_names_the_cause(config, message, tmp_path):
    (tmp_path / "model.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(InputError, match=message):
        read_arch(tmp_path / "model.yaml")
