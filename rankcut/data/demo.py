"""A synthetic dataset of geometric shapes, and a model that learns it in a minute on a CPU."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import yaml

from rankcut.files import write_atomically

CLASS_NAMES = ("disc", "square", "triangle")
IMAGE_SIZE = 96
SPLIT_SIZES = {"train": 480, "val": 120, "test": 120}
RECIPE = {
    "epochs": 20,
    "imgsz": IMAGE_SIZE,
    "optimizer": "AdamW",
    "lr0": 0.005,
    "nbs": 16,
    "warmup_epochs": 1,
    "warmup_bias_lr": 0,
    "mosaic": 0,
    "scale": 0.2,
    "val": False,
}

_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
OUTLINES = {
    "disc": np.column_stack((np.cos(_ANGLES), np.sin(_ANGLES))),
    "square": np.array([(-1, 1), (1, 1), (1, -1), (-1, -1)]),
    "triangle": np.array([(-1, 1), (1, 1), (0, -1)]),
}
# Unequal, so that a rotated object has an orientation, and small enough to fit the unit circle.
ROTATED_RADII = 0.85, 0.5


class DemoObject(NamedTuple):
    """A drawn shape, in normalized image coordinates."""

    name: str
    center: np.ndarray
    axes: np.ndarray  # (2, 2): the vectors from the center to the right and bottom edges

    def to_image_coordinates(self, points: Any) -> np.ndarray:
        """Convert `points` from the object's coordinates, which range from -1 to 1."""
        return self.center + np.asarray(points) @ self.axes

    @property
    def box(self) -> list[float]:
        """The center, width and height of the axis-aligned box."""
        return [*self.center, *(2 * abs(self.axes).sum(0))]


@dataclass(frozen=True)
class DemoSpec:
    """The task-specific parts of the demo."""

    # The module and arguments of the model's last layer.
    head: tuple[str, list[Any]] = ("Detect", ["nc"])
    # Returns the values that follow the class index in a YOLO label row.
    format_label: Callable[[DemoObject], Sequence[float]] = lambda demo_object: demo_object.box
    settings: Mapping[str, Any] = field(default_factory=dict)  # additional data yaml entries
    is_rotated: bool = False


DETECTION_DEMO = DemoSpec()


def write_dataset(
    directory: Path,
    split_sizes: dict[str, int] = SPLIT_SIZES,
    image_size: int = IMAGE_SIZE,
    demo: DemoSpec = DETECTION_DEMO,
) -> Path:
    """Write a YOLO dataset to `directory` unless it exists, and return the path of its yaml."""
    yaml_path = directory / "data.yaml"
    if yaml_path.exists():
        return yaml_path
    random = np.random.default_rng(0)
    for split, image_count in split_sizes.items():
        image_directory = directory / "images" / split
        label_directory = directory / "labels" / split
        image_directory.mkdir(parents=True, exist_ok=True)
        label_directory.mkdir(parents=True, exist_ok=True)
        for index in range(image_count):
            image, label_rows = _draw_image(random, image_size, demo)
            _, png = cv2.imencode(".png", image)
            (image_directory / f"{index}.png").write_bytes(png.tobytes())
            (label_directory / f"{index}.txt").write_text("".join(label_rows))
    split_paths = {split: f"images/{split}" for split in split_sizes}
    config = {**split_paths, "names": list(CLASS_NAMES), **demo.settings}
    write_atomically(yaml_path, yaml.safe_dump(config))
    return yaml_path


def _draw_image(
    random: np.random.Generator, image_size: int, demo: DemoSpec
) -> tuple[np.ndarray, list[str]]:
    """Return an image with one to three objects in distinct quadrants, and its label rows."""
    background = random.normal(random.uniform(30, 90, 3), 12, (image_size, image_size, 3))
    image = background.clip(0, 255).astype(np.uint8)
    quadrant_size = image_size // 2
    label_rows = []
    for quadrant in random.permutation(4)[: random.integers(1, 4)]:
        radius = int(random.integers(quadrant_size // 5, quadrant_size // 2 - 1))
        class_index = int(random.integers(len(CLASS_NAMES)))
        column, row = divmod(quadrant, 2)
        x = int(quadrant_size * column + random.integers(radius, quadrant_size - radius))
        y = int(quadrant_size * row + random.integers(radius, quadrant_size - radius))
        color = random.integers(130, 256, 3).tolist()
        name = CLASS_NAMES[class_index]
        axes = _sample_rotated_axes(random) if demo.is_rotated else np.eye(2)
        if name == "disc" and not demo.is_rotated:
            cv2.circle(image, (x, y), radius, color, cv2.FILLED)
        else:
            vertices = OUTLINES[name] @ axes * radius + (x, y)
            cv2.fillConvexPoly(image, vertices.round().astype(int), color)

        center = (np.array([x, y]) + 0.5) / image_size
        demo_object = DemoObject(name, center, axes * (radius + 0.5) / image_size)
        values = " ".join(f"{value:.5f}" for value in demo.format_label(demo_object))
        label_rows.append(f"{class_index} {values}\n")
    return image, label_rows


def _sample_rotated_axes(random: np.random.Generator) -> np.ndarray:
    angle = random.uniform(0, np.pi)
    rotation = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    return np.diag(ROTATED_RADII) @ rotation


def write_model_yaml(directory: Path, demo: DemoSpec = DETECTION_DEMO) -> Path:
    """Write the yaml of a small YOLOv8 with two detection levels, and return its path."""
    backbone = [[-1, 1, "Conv", [8, 3, 2]]]
    for width in (16, 32, 64):
        backbone += [[-1, 1, "Conv", [width, 3, 2]], [-1, 1, "C2f", [width, True]]]
    head = [
        [-1, 1, "nn.Upsample", [None, 2, "nearest"]],
        [[-1, 4], 1, "Concat", [1]],
        [-1, 1, "C2f", [32]],
        [-1, 1, "Conv", [32, 3, 2]],
        [[-1, 7], 1, "Concat", [1]],
        [-1, 1, "C2f", [64]],
        [[10, 13], 1, *demo.head],
    ]
    config = {
        "nc": len(CLASS_NAMES),
        "reg_max": 8,
        "backbone": [*backbone, [-1, 1, "SPPF", [64, 5]]],
        "head": head,
    }
    yaml_path = directory / "tiny.yaml"
    write_atomically(yaml_path, yaml.safe_dump(config))
    return yaml_path
