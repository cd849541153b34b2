"""Segmentation, pose and oriented boxes, from head outputs to a finished search."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from ultralytics import YOLO
from ultralytics.nn.autobackend import AutoBackend

import rankcut
from rankcut.data import demo
from rankcut.data.augmentation import Augmentation, generate_batches
from rankcut.data.image_cache import ImageCache
from rankcut.data.loading import read_dataset
from rankcut.data.splits import assign_splits
from rankcut.errors import InputError
from rankcut.measure.divergence import Divergence
from rankcut.measure.exported_outputs import matches_prediction
from rankcut.measure.inference import evaluate_exported, evaluate_network
from rankcut.measure.latency import create_arch_timer
from rankcut.model.checkpoint import (
    build_untrained_network,
    read_arch,
    read_checkpoint,
    serialize_checkpoint,
    to_ultralytics_model,
)
from rankcut.model.guard import guard_ultralytics
from rankcut.model.head_selection import select_head
from rankcut.runs.directory import RunDirectory
from rankcut.tasks import TASKS
from rankcut.train.baseline import BaselineTrainer
from rankcut.train.distill import Distiller
from rankcut.train.loop import TrainingOptions
from rankcut.train.teacher import Teacher
from tests.support.constants import CPU, IMAGE_SIZE, RECIPE

SHAPE_TASK_NAMES = [name for name, task in TASKS.items() if task.shape_ops]
YOLO26_YAMLS = {
    "segment": "yolo26n-seg.yaml",
    "pose": "yolo26n-pose.yaml",
    "obb": "yolo26n-obb.yaml",
}
CLASS_COUNT = len(demo.CLASS_NAMES)
SEARCH_SETTINGS = {
    "budget": "flops=0.6",
    "trials": 2,
    "proxy_epochs": 0.5,
    "final_epochs": 2,
    "device": "cpu",
}


@pytest.fixture(scope="module", params=SHAPE_TASK_NAMES)
def task(request):
    return TASKS[request.param]


@pytest.fixture(scope="module")
def demo_directory(task, build_once):
    def write_demo(directory):
        split_sizes = {"train": 128, "val": 24, "test": 24}
        demo.write_dataset(directory, split_sizes, IMAGE_SIZE, task.demo)
        demo.write_model_yaml(directory, task.demo)

    return build_once(f"{task.name}-demo", write_demo)


@pytest.fixture(scope="module")
def dataset(task, demo_directory):
    return read_dataset(demo_directory / "data.yaml", label_spec=task.label_spec)


@pytest.fixture(scope="module")
def image_cache(dataset):
    return ImageCache(dataset.splits["val"], IMAGE_SIZE, CPU)


@pytest.fixture(scope="module")
def task_weights(task, demo_directory, dataset, weights, build_once):
    """A checkpoint from the task's trainer, initialized from the detection model."""

    def train_model(path):
        with guard_ultralytics():
            detector = read_checkpoint(weights)
            network = build_untrained_network(read_arch(demo_directory / "tiny.yaml"))
            network.load_state_dict(detector.network.state_dict(), strict=False)
            recipe = RECIPE | {"epochs": 8}
            trainer = BaselineTrainer(assign_splits(dataset), demo.CLASS_NAMES, recipe, CPU)
            checkpoint = trainer.train_model(
                replace(detector, network=network), path.with_suffix(""), lambda _: None
            )
            path.write_bytes(serialize_checkpoint(checkpoint))

    return build_once(f"{task.name}.pt", train_model)


@pytest.fixture(scope="module")
def yolo26(task, dataset):
    """An untrained YOLO26 with calibrated batch norms, so that its outputs vary by anchor."""
    with guard_ultralytics():
        torch.manual_seed(0)
        arch = read_arch(YOLO26_YAMLS[task.name], CLASS_COUNT, dataset.skeleton)
        network = build_untrained_network(replace(arch, imgsz=IMAGE_SIZE)).train()
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        with torch.no_grad():
            network.predict_all_branches(torch.rand(8, 3, IMAGE_SIZE, IMAGE_SIZE))
    return network.eval()


def to_arrays(outputs):
    tensors = outputs if isinstance(outputs, list | tuple) else [outputs]
    return [tensor.numpy() for tensor in tensors]


@pytest.mark.usefixtures("ultralytics_guard")
@pytest.mark.parametrize("is_one_to_one", [False, True])
@torch.no_grad()
def test_prediction_equals_ultralytics(yolo26, is_one_to_one):
    network = select_head(yolo26, is_one_to_one)
    image = torch.rand(1, 3, IMAGE_SIZE, IMAGE_SIZE)
    prediction = network(image)
    ultralytics_outputs = to_ultralytics_model(network)(image)
    assert matches_prediction(ultralytics_outputs, prediction, is_one_to_one)
    corrupted = prediction._replace(extras=prediction.extras.roll(1, 1))
    assert not matches_prediction(ultralytics_outputs, corrupted, is_one_to_one)


@pytest.mark.usefixtures("ultralytics_guard")
def test_distillation_updates_both_head_branches(yolo26, dataset):
    image_cache = ImageCache(dataset.splits["val"][:4], IMAGE_SIZE, CPU)
    batch = next(generate_batches(image_cache, 2, Augmentation(), 0))
    teacher = Teacher.from_baseline(yolo26, image_cache, [batch])
    student = deepcopy(yolo26)
    distiller = Distiller(teacher, image_cache, Augmentation(), seed=0)
    distiller.distill(student, range(1), TrainingOptions())
    for branch in ("cv4", "one2one_cv4"):
        before = next(getattr(yolo26.model[-1], branch).parameters())
        after = next(getattr(student.model[-1], branch).parameters())
        assert not torch.equal(before, after)


@pytest.mark.usefixtures("ultralytics_guard")
def test_fisher_projection_predicts_divergence_of_shape_errors(task_weights, image_cache):
    network = read_checkpoint(task_weights).network
    divergence = Divergence(torch.ones(CLASS_COUNT), skeleton=image_cache.skeleton)
    with torch.no_grad():
        teacher = network(image_cache.get_images(next(image_cache.iterate_index_batches(8))))
    assert divergence(teacher, teacher) == pytest.approx(0, abs=1e-5)

    # One random direction for all anchors, with a random magnitude per image.
    generator = torch.Generator().manual_seed(0)
    noise = 0.1 * torch.randn(teacher.extras.shape, generator=generator)
    magnitudes = torch.randn(len(noise), *[1] * (noise.ndim - 1), generator=generator)
    perturbation = noise[:1, :1].expand_as(noise) * magnitudes
    student = teacher._replace(extras=teacher.extras + perturbation)
    measured = (divergence(student, teacher) - divergence(teacher, teacher)).item()

    def estimate_divergence():
        extras = teacher.extras.clone().requires_grad_()
        projection = divergence.sample_fisher_projection(teacher._replace(extras=extras), generator)
        [gradient] = torch.autograd.grad(projection, extras)
        return (gradient * perturbation).flatten(1).sum(1).square().mean()

    estimate = torch.stack([estimate_divergence() for _ in range(60)]).mean().item()
    assert measured > 1e-4
    assert estimate == pytest.approx(measured, rel=0.35)


def assert_shapes_are_near_boxes(example):
    """Check that the centroid of each SVG path of `example` lies in or near its box."""
    for row, path in zip(example.before, example.before_paths, strict=True):
        pairs = path.replace("M", " ").split()
        points = [[int(value) / 1000 for value in pair.split(",")] for pair in pairs]
        centroid = torch.tensor(points or [row[:2]]).mean(0)
        assert (centroid > torch.tensor(row[:2]) - 0.1).all()
        assert (centroid < torch.tensor(row[2:4]) + 0.1).all()


@pytest.mark.usefixtures("fake_timer")
def test_search_result_exports_with_same_ap(task, task_weights, demo_directory, dataset, tmp_path):
    run_path = tmp_path / "run"
    data = demo_directory / "data.yaml"
    result = rankcut.search(task_weights, data, out=run_path, **SEARCH_SETTINGS)
    assert result.winner.cost <= 0.6
    assert result.confirmed.after.ap.value > 0.5 * result.confirmed.before.ap.value > 5

    report = (run_path / "report.html").read_text()
    assert f"{task.ap_name}, test" in report
    assert "Box AP, test" in report
    assert report.count("<path") > 4
    for example in RunDirectory.open_existing(run_path).get_examples(result.winner):
        assert_shapes_are_near_boxes(example)

    onnx_path = rankcut.export(run_path, tmp_path / "onnx", format="onnx")
    checkpoint_path = run_path / "best/model.pt"
    image_cache = ImageCache(dataset.splits["val"], result.winner.imgsz, CPU)
    with guard_ultralytics():
        backend = AutoBackend(str(onnx_path), verbose=False)
        expected = evaluate_network(read_checkpoint(checkpoint_path).network, image_cache)
        actual = evaluate_exported(
            lambda image: to_arrays(backend(image)), image_cache, task.name, CLASS_COUNT, False
        )
        assert YOLO(checkpoint_path).task == task.name
    assert [actual.ap, actual.box_ap] == pytest.approx([expected.ap, expected.box_ap], abs=0.3)
    pickled_names = torch.serialization.get_unsafe_globals_in_checkpoint(checkpoint_path)
    assert "rankcut" not in " ".join(pickled_names)


@pytest.mark.usefixtures("ultralytics_guard")
def test_latency_timer_runs_task_head(demo_directory):
    arch = replace(read_arch(demo_directory / "tiny.yaml"), imgsz=IMAGE_SIZE)
    assert create_arch_timer(arch, CPU)() > 0


@pytest.mark.usefixtures("ultralytics_guard")
def test_exported_model_is_evaluated_at_rectangular_input(task, task_weights, image_cache):
    network = read_checkpoint(task_weights).network
    model = to_ultralytics_model(network).requires_grad_(False)
    input_shapes = set()

    def run_model(image):
        input_shapes.add(image.shape[2:])
        return to_arrays(model(image)[0])

    wide_cache = ImageCache(image_cache.samples, 96, CPU, shape=(IMAGE_SIZE, 96))
    score = evaluate_exported(run_model, wide_cache, task.name, CLASS_COUNT, is_postprocessed=False)
    assert input_shapes == {(IMAGE_SIZE, 96)}
    assert score.ap == pytest.approx(evaluate_network(network, image_cache).ap, rel=0.25)


def test_compare_rejects_models_of_different_tasks(task_weights, weights, demo_directory):
    with pytest.raises(InputError, match="different tasks"):
        rankcut.compare(weights, task_weights, demo_directory / "data.yaml")


def test_task_option_is_accepted_only_for_the_demo(weights, data):
    with pytest.raises(InputError, match="read from the model"):
        rankcut.dry_run(weights, data, task="pose")
    with pytest.raises(InputError, match="one of detect, segment, pose, obb"):
        rankcut.dry_run(demo=True, task="classify")
