"""Reading and validating datasets, including malformed and unusual files."""

import random
import shutil

import pytest
import yaml

from rankcut.data.loading import check_dataset, read_dataset
from rankcut.errors import InputError
from tests.support.datasets import (
    BOXES,
    CONFIG,
    HEIGHT,
    IMAGE,
    LABEL,
    ONE,
    TWO,
    WIDTH,
    read_first_boxes,
    write_dataset,
    write_file,
)

pytestmark = pytest.mark.quick
FORMATS = ["yolo", "coco", "roboflow", "voc"]


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("seed", range(4))
def test_valid_boxes_are_read_and_invalid_boxes_are_repaired(format_name, seed, tmp_path):
    generator = random.Random(seed)
    valid_boxes = []
    for _ in range(generator.randint(1, 6)):
        x1, x2 = sorted(generator.sample(range(WIDTH), 2))
        y1, y2 = sorted(generator.sample(range(HEIGHT), 2))
        valid_boxes.append((generator.choice(["scuff", "pin hole"]), x1, y1, x2, y2))
    invalid_boxes = [
        ("scuff", 70, -2, 83, 9),  # crosses the border
        ("scuff", 5, 5, 5, 9),  # has no area
        ("scuff", 30, 20, 10, 8),  # has swapped corners
        ("scuff", 90, 5, 99, 9),  # is outside the image
    ]
    repaired_boxes = [("scuff", 70, 0, 80, 9), ("scuff", 10, 8, 30, 20)]
    write_dataset(tmp_path, format_name, valid_boxes + invalid_boxes, stem="é 图 ")
    assert read_first_boxes(tmp_path) == valid_boxes + repaired_boxes
    actions = [finding.action for finding in check_dataset(tmp_path).findings[:4]]
    assert actions == ["repaired", "dropped", "repaired", "dropped"]


@pytest.mark.parametrize("format_name", FORMATS)
def test_byte_order_marks_and_crlf_are_accepted(format_name, tmp_path):
    for file in write_dataset(tmp_path, format_name).rglob("*.*"):
        if file.suffix != ".png":
            file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert read_first_boxes(tmp_path) == BOXES


@pytest.mark.parametrize("format_name", FORMATS)
def test_unreadable_image_error_names_the_file(format_name, tmp_path):
    [image_path] = write_dataset(tmp_path, format_name).rglob("a1.png")
    write_file(image_path, "text")
    with pytest.raises(InputError, match=r"a1\.png"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        (LABEL, f"\n{ONE} \n \n\n{TWO}"),
        (LABEL, f"{ONE}\n{TWO}".replace(" ", ",")),
        (LABEL, f"{ONE}\n{TWO}".replace(" ", "\t")),
        (LABEL, f"{ONE}\n{TWO}".replace(".", ",")),
        (LABEL, f"{ONE}\n{TWO}".replace(".", ",").replace(" ", ";")),
        (LABEL, f"Scuff{ONE[1:]}\npin hole{TWO[1:]}"),
        (LABEL, f"0.0{ONE[1:]} 0.93\n{TWO}"),
        (LABEL, f"{ONE}\n1 0.5 0.25 0.9 0.3 0.6 0.75"),
        (LABEL, f"{ONE} 0.93 1\n{TWO} 0.4 27"),
        (LABEL, f"{ONE} 12\n{TWO} 13"),
        ("labels/train/classes.txt", "scuff\npin hole\n"),
        ("images/train/._a0.png", "a macOS resource fork"),
        ("data.yaml", CONFIG.replace("images", "../images")),
        ("data.yaml", CONFIG.replace("images", "/home/else/set/images")),
        ("data.yaml", CONFIG.replace("images/", "C:\\set\\images\\")),
        ("data.yaml", "path: /gone\n" + CONFIG.replace("val:", "valid:") + "test:\n"),
        ("data.yaml", CONFIG.replace("[scuff, pin hole]", "{1: pin hole, 0: scuff}")),
        ("data.yaml", CONFIG.replace("[scuff, pin hole]", "{'01': pin hole, '0': scuff}")),
        ("data.yaml", CONFIG + "nc: 2.0\nchannels: 3\n"),
        ("data.yaml", CONFIG + "channels: 1\n"),
    ],
)
def test_yolo_variants_give_the_same_boxes(file, content, tmp_path):
    write_file(write_dataset(tmp_path, "yolo") / file, content)
    assert read_first_boxes(tmp_path) == BOXES
    assert check_dataset(tmp_path).summary()["train"]["boxes"] == 6


@pytest.mark.parametrize(
    ("old_path", "new_path"), [(LABEL, "images/train/a0.txt"), (IMAGE, "images/train/a0.PNG")]
)
def test_adjacent_labels_and_uppercase_suffixes_are_read(old_path, new_path, tmp_path):
    (write_dataset(tmp_path, "yolo") / old_path).rename(tmp_path / new_path)
    assert read_first_boxes(tmp_path) == BOXES


def test_split_is_read_from_a_list_file(tmp_path):
    write_file(
        write_dataset(tmp_path, "yolo") / "list.txt",
        "./images/train/a0.png\n\nD:\\old\\images\\train\\a2.png\n",
    )
    write_file(tmp_path / "data.yaml", CONFIG.replace("images/train", "list.txt"))
    samples = read_dataset(tmp_path).splits["train"]
    assert [sample.path.name for sample in samples] == ["a0.png", "a2.png"]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        (LABEL, f"{ONE}\n2{TWO[1:]}", r"a0\.txt:2: class 2"),
        (LABEL, "0 16 12 16 16", r"a0\.txt:1: .*pixels"),
        (LABEL, "0 0.2 0.3 nan 0.4", "not a number"),
        (LABEL, "0 0.2 0.3", "2 coordinates"),
        (LABEL, ONE.encode("utf-16"), "UTF-8"),
        ("data.yaml", CONFIG.replace("images/train", "nowhere/images"), "nowhere"),
        ("data.yaml", CONFIG + "nc: 5\n", "nc: 5"),
        ("data.yaml", CONFIG.replace("pin hole", "scuff"), "both named"),
        ("data.yaml", CONFIG.replace("[scuff, pin hole]", "{0: a, 2: b}"), "1 is missing"),
        ("data.yaml", CONFIG.replace("[scuff, pin hole]", "{1: a, 2: b}"), "0 is missing"),
        ("data.yaml", CONFIG + "channels: 4\n", "`channels: 4`"),
        ("data.yaml", "a: " + "[" * 5000, "limit"),
        ("data.yaml", "a: &a [*a]", "limit"),
        (
            "data.yaml",
            "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)),
            "limit",
        ),
        ("data.yaml", "#" * 2**21, "limit"),
    ],
    ids=range(15),
)
def test_invalid_dataset_error_names_the_cause(file, content, message, tmp_path):
    write_file(write_dataset(tmp_path, "yolo") / file, content)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path)


def test_empty_label_is_background_and_class_names_stay_strings(tmp_path):
    write_file(write_dataset(tmp_path, "yolo") / LABEL, "")
    write_file(tmp_path / "data.yaml", CONFIG.replace("scuff, pin hole", "no, 007, unused"))
    expected = {"images": 3, "boxes": 4, "classes": {"no": 2, "007": 2, "unused": 0}}
    assert check_dataset(tmp_path).summary()["train"] == expected


def test_download_script_is_not_executed(tmp_path):
    marker_path = tmp_path / "executed"
    script = f"open({str(marker_path)!r}, 'w').close()"
    write_dataset(tmp_path, "yolo")
    write_file(tmp_path / "data.yaml", CONFIG + yaml.safe_dump({"download": script}))
    assert check_dataset(tmp_path).summary()["train"]["images"] == 3
    # Ultralytics runs the script only if the validation images are missing.
    shutil.rmtree(tmp_path / "images/val")
    with pytest.raises(InputError, match="images/val"):
        read_dataset(tmp_path)
    assert not marker_path.exists()


def test_additional_cvat_subsets_are_training_images(tmp_path):
    write_file(write_dataset(tmp_path, "yolo") / "Train.txt", "data/images/train/a0.png\n")
    write_file(tmp_path / "Batch 2.txt", "data/images/Batch 2/a2.png\n")
    write_file(tmp_path / "images/Batch 2/a2.png", (tmp_path / "images/train/a2.png").read_bytes())
    write_file(
        tmp_path / "data.yaml",
        CONFIG.replace("train: images/train", "Train: Train.txt\nBatch 2: Batch 2.txt"),
    )
    dataset = read_dataset(tmp_path)
    assert [sample.path.name for sample in dataset.splits["train"]] == ["a0.png", "a2.png"]
    assert any("Batch 2.txt is read as training" in finding.what for finding in dataset.findings)


@pytest.mark.parametrize(
    "markers", [("run.json", "journal.jsonl"), ("args.yaml", "weights/best.pt")]
)
def test_plots_in_run_directory_are_not_dataset_images(markers, tmp_path):
    run_directory = write_dataset(tmp_path, "yolo") / "images/train/run"
    for name in (*markers, "plot.png"):
        write_file(run_directory / name, "")
    assert read_dataset(tmp_path).summary()["train"]["images"] == 3


def test_split_may_list_image_files(tmp_path):
    write_file(
        write_dataset(tmp_path, "yolo") / "data.yaml", CONFIG.replace("images/train", f"[{IMAGE}]")
    )
    assert [sample.path for sample in read_dataset(tmp_path).splits["train"]] == [tmp_path / IMAGE]


@pytest.mark.parametrize(
    ("file", "content", "expected"),
    [
        ("labels/train/extra.txt", ONE, "extra.txt: has labels, but"),
        ("labels/val/night/extra.txt", ONE, "extra.txt: has labels, but"),
        ("images/train/a0.txt", ONE, "images/train/a0.txt: has labels, but"),
        ("images/train/extra.gif", "", "extra.gif: .gif is not a supported"),
        ("images/train/.extra.png", "", ".extra.png: is a hidden file"),
        ("data.yaml", CONFIG + "minival: minival.txt", "minival.txt is ignored"),
        ("data.yaml", CONFIG + "valid: images/other", "`valid` is ignored"),
        ("data.yaml", CONFIG.replace("images/val", "[images/val, images/val/val0.png]"), "2 times"),
        (LABEL, f"{ONE}\n1 0.5 0.25 0.9 0.3 0.6 0.75", "a0.txt:2: is a polygon row among 9 box"),
    ],
)
def test_unread_or_unusual_entry_has_one_finding(file, content, expected, tmp_path):
    write_file(write_dataset(tmp_path, "yolo") / "labels/train/classes.txt", "scuff\npin hole\n")
    write_file(tmp_path / file, content)
    [finding] = read_dataset(tmp_path).findings
    assert expected in str(finding)
