"""Format detection, and behavior that is common to all formats."""

import json
import random

import pytest
import yaml

from rankcut.data.loading import read_dataset
from rankcut.errors import InputError
from tests.support.datasets import BOXES, CONFIG, HEIGHT, WIDTH, write_dataset, write_file
from tests.support.format_fixtures import (
    LABEL_STUDIO_SIZE,
    build_label_studio_region,
    format_voc_xml,
    join_findings,
    read_boxes_by_path,
    write_image,
    write_json,
)

pytestmark = pytest.mark.quick

CLASS_NAMES = ["scuff", "pin hole"]


def format_box_rows(boxes):
    rows = []
    for name, x1, y1, x2, y2 in boxes:
        center = f"{(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT}"
        rows.append(
            f"{CLASS_NAMES.index(name)} {center} {(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}\n"
        )
    return "".join(rows)


def export_cvat(root, labels):
    template = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    images = ""
    for name, boxes in labels.items():
        shapes = "".join(template.format(*box) for box in boxes)
        images += f'<image name="{name}" width="{WIDTH}" height="{HEIGHT}">{shapes}</image>'
    declaration = '<?xml version="1.0" encoding="utf-8"?>'
    write_file(root / "annotations.xml", f"{declaration}\n<annotations>{images}</annotations>")


def export_cvat_yolo(root, labels):
    write_file(root / "obj.names", "scuff\npin hole\n")
    for name, boxes in labels.items():
        write_file((root / "images" / name).with_suffix(".txt"), format_box_rows(boxes))


def export_label_studio_yolo(root, labels):
    write_file(root / "classes.txt", "\ufeffscuff\r\npin hole\r\n\r\n")
    categories = [{"id": index, "name": name} for index, name in enumerate(CLASS_NAMES)]
    write_json(root / "notes.json", {"categories": categories})
    for name, boxes in labels.items():
        write_file((root / "labels" / name).with_suffix(".txt"), format_box_rows(boxes))


def export_label_studio_json(root, labels):
    tasks = []
    for name, boxes in labels.items():
        results = [LABEL_STUDIO_SIZE | {"value": build_label_studio_region(*box)} for box in boxes]
        url = f"/data/local-files/?d=home/{name.replace(' ', '%20')}"
        tasks.append({"annotations": [{"result": results}], "data": {"image": url}})
    write_json(root / "project-1.json", tasks)


def export_label_studio_json_min(root, labels):
    records = []
    for name, boxes in labels.items():
        regions = [LABEL_STUDIO_SIZE | build_label_studio_region(*box) for box in boxes]
        records.append({"image": f"s3://bucket/{name}", "label": regions, "annotation_id": 1})
    write_file(root / "project-1.json", json.dumps(records, indent=2))


def export_labelme(root, labels):
    for name, boxes in labels.items():
        shapes = [
            {"label": label, "points": [[x2, y2], [x1, y1]], "shape_type": "rectangle"}
            for label, x1, y1, x2, y2 in boxes
        ]
        content = {"shapes": shapes, "imagePath": "old.png"}
        write_json((root / "images" / name).with_suffix(".json"), content)


def export_voc(root, labels):
    for name, boxes in labels.items():
        write_file((root / "Annotations" / name).with_suffix(".xml"), format_voc_xml(boxes))


def export_voc_with_list(root, labels):
    export_voc(root, labels)
    stems = (name.removesuffix(".png") for name in labels)
    write_file(root / "ImageSets/Main/Train.txt", "\n".join(stems))


def generate_box(rng):
    x1, x2 = sorted(rng.sample(range(WIDTH), 2))
    y1, y2 = sorted(rng.sample(range(HEIGHT), 2))
    return rng.choice(CLASS_NAMES), x1, y1, x2, y2


@pytest.mark.parametrize(
    "export",
    [
        export_cvat,
        export_cvat_yolo,
        export_label_studio_yolo,
        export_label_studio_json,
        export_label_studio_json_min,
        export_labelme,
        export_voc,
        export_voc_with_list,
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_random_boxes_round_trip_when_file_names_repeat(export, seed, tmp_path):
    rng = random.Random(seed)
    names = [f"{day}/{stem}.png" for day in ("day 1", "day 2") for stem in ("0", "v1.5 é")]
    labels = {name: [generate_box(rng) for _ in range(rng.randint(1, 4))] for name in names}
    labels["empty.png"] = []
    for name in labels:
        write_image(tmp_path / "images" / name)
    export(tmp_path, labels)
    expected = {f"images/{name}": boxes for name, boxes in labels.items()}
    assert read_boxes_by_path(tmp_path) == expected


@pytest.mark.parametrize(
    "export", [export_cvat, export_label_studio_json, export_label_studio_yolo, export_labelme]
)
def test_export_without_images_is_rejected(export, tmp_path):
    export(tmp_path, {"a.png": BOXES})
    with pytest.raises(InputError, match="no image"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("layout", ["yolo", "coco"])
def test_names_that_differ_in_case_are_two_classes(layout, tmp_path):
    for file in write_dataset(tmp_path, layout).rglob("*"):
        if file.suffix in (".yaml", ".json"):
            write_file(file, file.read_text().replace("pin hole", "Scuff"))
    dataset = read_dataset(tmp_path)
    assert dataset.summary()["train"]["classes"] == {"scuff": 3, "Scuff": 3}
    assert dataset.reorder_classes(["Scuff", "scuff"]).splits["train"][0].classes.tolist() == [1, 0]
    assert not dataset.has_same_classes(["scuff", "SCUFF"])


@pytest.mark.parametrize(
    ("layout", "directory"), [("voc", "JPEGImages"), ("coco", "train2017"), ("roboflow", "val")]
)
def test_image_without_annotation_is_reported(layout, directory, tmp_path):
    write_image(write_dataset(tmp_path, layout) / directory / "extra.png")
    assert "extra.png" in join_findings(read_dataset(tmp_path), "dropped")


def test_second_format_is_reported(tmp_path):
    write_image(write_dataset(tmp_path, "coco") / "source/images/x.png")
    export_labelme(tmp_path / "source", {"x.png": []})
    assert "1 LabelMe files" in join_findings(read_dataset(tmp_path), "dropped")


@pytest.mark.parametrize("layout", ["yolo", "coco", "voc"])
def test_run_directories_and_exports_do_not_change_the_dataset(layout, tmp_path):
    write_dataset(tmp_path, layout)
    if layout == "yolo":
        (tmp_path / "data.yaml").unlink()
        write_file(tmp_path / "classes.txt", "scuff\npin hole\n")
    expected = read_dataset(tmp_path).compute_fingerprint()
    for name in ("run/run.json", "run/journal.jsonl", "run/result.json", "test_metrics.json"):
        write_json(tmp_path / name, {"format": 3})
    write_image(tmp_path / "run/baseline/train_batch0.png")
    write_file(tmp_path / "model_openvino_model/model.xml", '<net name="model"/>')
    write_file(tmp_path / "args.yaml", "epochs: 3\nval: true\n")
    assert read_dataset(tmp_path).compute_fingerprint() == expected


def test_download_script_is_reported_and_never_run(tmp_path):
    marker = tmp_path / "script_has_run"
    config = CONFIG + yaml.safe_dump({"download": f"open({str(marker)!r}, 'w').close()"})
    write_file(write_dataset(tmp_path, "yolo") / "data.yaml", config)
    assert "`download` entry is never run" in join_findings(read_dataset(tmp_path), "noted")
    # Ultralytics would run the script in this case, in which the validation images are missing.
    (tmp_path / "images/val").rename(tmp_path / "moved")
    with pytest.raises(InputError, match="images/val does not exist"):
        read_dataset(tmp_path)
    assert not marker.exists()
