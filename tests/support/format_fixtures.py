"""Writers and readers that the tests of dataset formats share."""

import itertools
import json
import zlib

import cv2
import hotcoco
import numpy as np
import yaml

from rankcut.data.loading import read_dataset
from rankcut.tasks import TASKS
from tests.support.datasets import HEIGHT, WIDTH, write_file

LABEL_STUDIO_SIZE = {"original_width": WIDTH, "original_height": HEIGHT}
MASK = np.zeros((HEIGHT, WIDTH), np.uint8)
MASK[4:7, 10] = MASK[6, 10:14] = 1  # an L shape
MASK_BOX = ("a", 10, 4, 14, 7)


def write_image(path):
    """Write noise that is seeded by the last three components of `path`."""
    seed = zlib.crc32("/".join(path.parts[-3:]).encode())
    pixels = np.random.default_rng(seed).integers(0, 256, (HEIGHT, WIDTH, 3), dtype=np.uint8)
    write_file(path, cv2.imencode(".png", pixels)[1].tobytes())


def write_json(path, content):
    write_file(path, json.dumps(content))


def write_yolo_rows(root, text, **settings):
    """Write a YOLO dataset of one class, with one image for each split whose label is `text`."""
    for split in ("train", "val"):
        write_image(root / split / "a.png")
        write_file(root / split / "a.txt", text)
    config = {"train": "train", "val": "val", "names": ["a"]} | settings
    write_file(root / "data.yaml", yaml.safe_dump(config))
    return root


def format_voc_xml(boxes, extra_tags=""):
    objects = ""
    for name, x1, y1, x2, y2 in boxes:
        corners = f"<xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
        objects += f"<object><name>{name}</name><bndbox>{corners}</bndbox>{extra_tags}</object>"
    return f"<annotation>{objects}</annotation>"


def build_label_studio_region(name, x1, y1, x2, y2):
    """Return a rectangle in percentages of the image, for a box in pixels."""
    x_scale, y_scale = 100 / WIDTH, 100 / HEIGHT
    return {
        "x": x1 * x_scale,
        "y": y1 * y_scale,
        "width": (x2 - x1) * x_scale,
        "height": (y2 - y1) * y_scale,
        "rectanglelabels": [name],
    }


def count_runs(values):
    """Return run lengths that start with a run of zeros."""
    lengths = [len(list(run)) for _, run in itertools.groupby(values)]
    return [0, *lengths] if values[0] else lengths


def read_for_task(path, task):
    return read_dataset(path, label_spec=TASKS[task].label_spec)


def read_first_sample(path, task):
    return read_for_task(path, task).splits["train"][0]


def read_masks(path):
    """Return the decoded masks of the first training image."""
    return [hotcoco.mask.decode(shape.mask) for shape in read_first_sample(path, "segment").shapes]


def read_boxes_by_path(path):
    """Return the boxes of each image, keyed by its path relative to the dataset directory."""
    root = path if path.is_dir() else path.parent
    return get_boxes(read_dataset(path), key=lambda image: image.relative_to(root).as_posix())


def get_boxes(dataset, key=lambda image: image.stem):
    """Return the (class name, x1, y1, x2, y2) tuples of each image, keyed by `key(path)`."""
    return {
        key(sample.path): [
            (dataset.names[index], *box)
            for index, box in zip(sample.classes, sample.boxes.round(3).tolist(), strict=True)
        ]
        for samples in dataset.splits.values()
        for sample in samples
    }


def get_stems(dataset):
    return {name: [sample.path.stem for sample in split] for name, split in dataset.splits.items()}


def join_findings(dataset, action):
    return "\n".join(str(finding) for finding in dataset.findings if finding.action == action)
