"""Small datasets and samples that tests generate."""

import json
from pathlib import Path

import cv2
import numpy as np

from rankcut.data.dataset import Sample
from rankcut.data.loading import read_dataset

WIDTH, HEIGHT = 80, 40
BOXES = [("scuff", 8, 4, 24, 20), ("pin hole", 40, 10, 72, 30)]
CONFIG = "train: images/train\nval: images/val\nnames: [scuff, pin hole]\n"
# The first training image of a YOLO dataset from `write_dataset`, and its label file.
IMAGE, LABEL = "images/train/a0.png", "labels/train/a0.txt"
# `BOXES` as YOLO rows.
ONE, TWO = "0 0.2 0.3 0.2 0.4", "1 0.7 0.5 0.4 0.5"
NORMALIZED_BOX = 0.3, 0.4, 0.3, 0.4  # center x, center y, width, height
SCENE_SIZE = 64

COCO_CATEGORIES = [{"id": 3, "name": "scuff"}, {"id": 17, "name": "pin hole"}]
IMAGE_DIRECTORIES = {
    "yolo": "images/{split}",
    "coco": "{split}2017",
    "roboflow": "{split}",
    "voc": "JPEGImages",
}
COCO_ANNOTATION_PATHS = {
    "coco": "annotations/instances_{split}2017.json",
    "roboflow": "{split}/_annotations.coco.json",
}


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def write_dataset(root, kind, boxes=BOXES, counts=(3, 2), stem="a"):
    """Write noise images that each have `boxes`, in the format `kind`, and return `root`.

    `counts` has the image counts of the train, val and optional test splits.
    """
    random = np.random.default_rng(1)
    for split, count in zip(("train", "val", "test"), counts, strict=False):
        names = [f"{stem if split == 'train' else split}{index}" for index in range(count)]
        image_directory = root / IMAGE_DIRECTORIES[kind].format(split=split)
        for name in names:
            pixels = random.integers(0, 256, (HEIGHT, WIDTH, 3), dtype=np.uint8)
            _write_png(image_directory / f"{name}.png", pixels)
        if kind == "yolo":
            for name in names:
                write_file(root / "labels" / split / f"{name}.txt", _format_yolo_rows(boxes))
        elif kind == "voc":
            for name in names:
                write_file(root / "Annotations" / f"{name}.xml", _format_voc_xml(boxes))
            write_file(root / f"ImageSets/Main/{split}.txt", "".join(f"{name}\n" for name in names))
        else:
            annotation_path = root / COCO_ANNOTATION_PATHS[kind].format(split=split)
            write_file(annotation_path, _format_coco_json(names, boxes))
    if kind == "yolo":
        write_file(root / "data.yaml", CONFIG + ("test: images/test\n" if len(counts) > 2 else ""))
    return root


def _write_png(path, pixels):
    write_file(path, cv2.imencode(".png", pixels)[1].tobytes())


def _format_yolo_rows(boxes):
    rows = []
    for name, x1, y1, x2, y2 in boxes:
        center = f"{(x1 + x2) / (2 * WIDTH)} {(y1 + y2) / (2 * HEIGHT)}"
        rows.append(f"{int(name != 'scuff')} {center} {(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}\n")
    return "".join(rows)


def _format_voc_xml(boxes):
    objects = []
    for name, x1, y1, x2, y2 in boxes:
        corners = f"<xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
        objects.append(f"<object><name>{name}</name><bndbox>{corners}</bndbox></object>")
    return f"<annotation>{''.join(objects)}</annotation>"


def _format_coco_json(image_names, boxes):
    images = [
        {"id": index, "file_name": f"{name}.png", "width": WIDTH, "height": HEIGHT}
        for index, name in enumerate(image_names)
    ]
    annotations = [
        {
            "image_id": image["id"],
            "category_id": 3 if name == "scuff" else 17,
            "bbox": [x1, y1, x2 - x1, y2 - y1],
        }
        for image in images
        for name, x1, y1, x2, y2 in boxes
    ]
    return json.dumps({"images": images, "annotations": annotations, "categories": COCO_CATEGORIES})


def read_first_boxes(root):
    """Return the boxes of the first training image, in the form of `BOXES`."""
    dataset = read_dataset(root)
    sample = dataset.splits["train"][0]
    return [
        (dataset.names[class_index], *box)
        for class_index, box in zip(sample.classes, sample.boxes.round(4).tolist(), strict=True)
    ]


def write_sample(root, split, name, pixels, box=NORMALIZED_BOX):
    """Write one image with a single YOLO box of class 0 under `root / split`."""
    _write_png(root / split / "images" / f"{name}.png", pixels)
    write_file(root / split / "labels" / f"{name}.txt", "0 {} {} {} {}".format(*box))


def generate_scene(seed, width=SCENE_SIZE):
    """Return a smooth random image that is a near-duplicate of no image from another `seed`."""
    shape = SCENE_SIZE // 4, width // 4, 3
    noise = np.random.default_rng(seed).integers(30, 200, shape, np.uint8)
    return cv2.resize(noise, (width, SCENE_SIZE), interpolation=cv2.INTER_CUBIC)


def write_data_yaml(root, **directory_overrides):
    """Write the data yaml for the samples from `write_sample`, and return `root`."""
    directories = {split: split for split in ("train", "val", "test") if (root / split).exists()}
    directories |= directory_overrides
    entries = "".join(f"{split}: {name}/images\n" for split, name in directories.items())
    write_file(root / "data.yaml", "names: [a]\n" + entries)
    return root


def write_distinct_scenes(root, **split_sizes):
    """Write a dataset whose images have the seeds (split index, image index)."""
    for split_index, (split, image_count) in enumerate(split_sizes.items()):
        for index in range(image_count):
            write_sample(root, split, f"{split}{index}", generate_scene((split_index, index)))
    return write_data_yaml(root)


def get_stems(samples):
    return [sample.path.stem for sample in samples]


def build_box_grid(count, classes=None):
    """Return a sample with `count` disjoint boxes, and detection rows that match them exactly."""
    corners = 20.0 * np.column_stack(np.divmod(np.arange(count), 25))
    boxes = np.hstack((corners, corners + 16))
    classes = np.zeros(count, int) if classes is None else np.array(classes)
    sample = Sample(Path(), 500, 500, "", classes, boxes, np.zeros(count, bool))
    return sample, np.column_stack((boxes, np.linspace(0.9, 0.5, count), classes))
