"""Read COCO json, as the official dataset, Roboflow, CVAT and Label Studio write it."""

import filecmp
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from rankcut.data.annotations import AnnotatedImage, Annotation, RawDataset
from rankcut.data.class_names import normalize_class_name
from rankcut.data.geometry import LabelSpec, RawGeometry
from rankcut.data.images import find_files
from rankcut.data.readers.coco_files import AnnotationFile, get_root, locate_images, select_files
from rankcut.data.readers.coco_geometry import is_crowd, parse_box, parse_geometry
from rankcut.data.readers.parsing import MAX_EXPORT_BYTES, parse_image_size
from rankcut.data.readers.postprocessing import report_unlisted_images
from rankcut.data.skeleton import parse_coco_skeleton
from rankcut.errors import InputError
from rankcut.files import read_json

JsonObject = dict[str, Any]


def read_coco(path: Path, label_spec: LabelSpec | None = None) -> RawDataset:
    """Read a dataset directory, or one json file together with those of the other splits."""
    dataset = RawDataset("coco")
    root = get_root(path)
    has_keypoints = bool(label_spec and label_spec.has_keypoints)
    needs_geometry = bool(label_spec and label_spec.parse_shape)
    categories = []
    for file in select_files(path, has_keypoints, dataset):
        content = read_json(file.path, MAX_EXPORT_BYTES)
        try:
            file_categories = sorted(content["categories"], key=lambda item: int(item["id"]))
            categories += file_categories
            if has_keypoints:
                _update_skeleton(file.path, file_categories, dataset)
            images_by_id = _parse_images(file, content, root, dataset)
            _add_annotations(file.path, content, images_by_id, needs_geometry, dataset)
            images = _merge_repeated_images(list(images_by_id.values()), content, dataset)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            message = f"{file.path} is not valid COCO detection json ({error!r}). Check the file."
            raise InputError(message) from error
        if not file.is_primary:
            images = _select_new_images(file, images, dataset)
        dataset.splits.setdefault(file.split, []).extend(images)
    dataset.names = _select_class_names(categories, root, dataset)
    report_unlisted_images(_list_sibling_images(dataset), root, dataset)
    return dataset


def _update_skeleton(path: Path, categories: list[JsonObject], dataset: RawDataset) -> None:
    skeleton = parse_coco_skeleton(path, categories)
    if not dataset.skeleton:
        dataset.skeleton = skeleton
    elif skeleton and skeleton.count != dataset.skeleton.count:
        raise InputError(
            f"{path} must declare {dataset.skeleton.count} keypoints, like the other splits, "
            f"got {skeleton.count}."
        )


def _parse_images(
    file: AnnotationFile, content: JsonObject, root: Path, dataset: RawDataset
) -> dict[str, AnnotatedImage]:
    """Return the `images` of `content` by id, without their annotations."""
    file_names = [record["file_name"].replace("\\", "/") for record in content["images"]]
    paths = locate_images(file_names, file, root)
    images_by_id = {}
    for record, path in zip(content["images"], paths, strict=True):
        image_id = str(record["id"])
        if image_id in images_by_id:
            message = f"two images have the id {image_id}. Make the ids unique"
            dataset.add_finding("refused", file.path, message)
        size = parse_image_size(record.get("width"), record.get("height"))
        images_by_id[image_id] = AnnotatedImage(path, size=size)
    return images_by_id


def _add_annotations(
    path: Path,
    content: JsonObject,
    images_by_id: dict[str, AnnotatedImage],
    needs_geometry: bool,
    dataset: RawDataset,
) -> None:
    """Append each of the `annotations` of `content` to its image in `images_by_id`."""
    names_by_id = {str(item["id"]): _get_category_name(item) for item in content["categories"]}
    crowd_count = 0
    for index, record in enumerate(content.get("annotations") or []):
        location = f"{path}: annotations[{index}]"
        image = images_by_id.get(str(record["image_id"]))
        name = names_by_id.get(str(record["category_id"]))
        if name is None:
            message = f"category {record['category_id']} is not in `categories`. Add it"
            dataset.add_finding("refused", location, message)
        elif image is None:
            message = f"image {record['image_id']} is not in `images`"
            dataset.add_finding("dropped", location, message)
        elif box := parse_box(record):
            geometry = parse_geometry(record) if needs_geometry else RawGeometry()
            annotation = Annotation(name, box, location, is_crowd(record), geometry)
            _validate_keypoint_count(annotation, dataset)
            image.annotations.append(annotation)
            crowd_count += annotation.crowd
        else:
            message = "must have a `bbox` of 4 numbers, a polygon or a mask. Fix or remove it"
            dataset.add_finding("refused", location, message)
    if crowd_count:
        message = f"{crowd_count} annotations with `iscrowd` are ignore regions, not objects"
        dataset.add_finding("noted", path, message)


def _validate_keypoint_count(annotation: Annotation, dataset: RawDataset) -> None:
    if not dataset.skeleton:
        return
    value_count, expected_count = len(annotation.geometry.keypoints), 3 * dataset.skeleton.count
    if value_count not in (0, expected_count):
        message = f"`keypoints` must have {expected_count} numbers, got {value_count}"
        dataset.add_finding("refused", annotation.location, message)


def _merge_repeated_images(
    images: list[AnnotatedImage], content: JsonObject, dataset: RawDataset
) -> list[AnnotatedImage]:
    """Return one entry for each image file.

    Label Studio repeats an image for each annotator, newest first, so its first entry is kept.
    """
    info = content.get("info")
    is_label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    images_by_path: dict[Path, AnnotatedImage] = {}
    for image in images:
        first = images_by_path.setdefault(image.path, image)
        if first is image:
            continue
        if is_label_studio:
            dataset.add_finding("dropped", image.path, "an older annotation of this image")
            continue
        dataset.add_finding("repaired", image.path, "is in `images` twice; merged its annotations")
        existing = {(item.class_name, item.box) for item in first.annotations}
        first.annotations += [
            item for item in image.annotations if (item.class_name, item.box) not in existing
        ]
    return list(images_by_path.values())


def _select_new_images(
    file: AnnotationFile, images: list[AnnotatedImage], dataset: RawDataset
) -> list[AnnotatedImage]:
    """Return the `images` of a secondary `file` that are not in `dataset` yet.

    A secondary file is often the source of the splits, and then lists the validation images too.
    """
    paths_by_name = defaultdict(list)
    for image in dataset.iterate_images():
        paths_by_name[image.path.name].append(image.path)

    def is_listed(path: Path) -> bool:
        return any(
            not (path.is_file() and other.is_file()) or filecmp.cmp(path, other, shallow=False)
            for other in paths_by_name[path.name]
        )

    new_images = [image for image in images if not is_listed(image.path)]
    if duplicate_count := len(images) - len(new_images):
        message = f"the labels of {duplicate_count} images that another annotation file lists"
        dataset.add_finding("dropped", file.path, message)
    if new_images:
        message = f"added its {len(new_images)} images to {file.split}"
        dataset.add_finding("noted", file.path, message)
    return new_images


def _select_class_names(categories: list[JsonObject], root: Path, dataset: RawDataset) -> list[str]:
    """Return the category names, except unused supercategories such as Roboflow's."""
    declared_names = [_get_category_name(category) for category in categories]
    supercategories = [
        category.get("supercategory")
        for category, name in zip(categories, declared_names, strict=True)
        if category.get("supercategory") != name
    ]
    used_keys = set(map(normalize_class_name, dataset.iterate_class_names()))
    names = []
    for name in _deduplicate_names(declared_names, dataset):
        if name in supercategories and normalize_class_name(name) not in used_keys:
            message = f"the category {name!r}, which is a supercategory without boxes"
            dataset.add_finding("dropped", root, message)
        else:
            names.append(name)
    return names


def _deduplicate_names(names: list[str], dataset: RawDataset) -> list[str]:
    """Merge `names` that differ only in case, unless one split has boxes of both spellings."""
    case_sensitive_keys = set()
    for images in dataset.splits.values():
        spellings = {item.class_name.strip() for image in images for item in image.annotations}
        key_counts = Counter(map(normalize_class_name, spellings))
        case_sensitive_keys |= {key for key, count in key_counts.items() if count > 1}
    unique_names: dict[str, str] = {}
    for name in names:
        key = normalize_class_name(name)
        unique_names.setdefault(name.strip() if key in case_sensitive_keys else key, name)
    return list(unique_names.values())


def _get_category_name(category: JsonObject) -> str:
    return "" if category["name"] is None else str(category["name"])


def _list_sibling_images(dataset: RawDataset) -> list[Path]:
    """Return all images in the directories that contain the images of `dataset`."""
    directories = filter(Path.is_dir, {image.path.parent for image in dataset.iterate_images()})
    return [path for directory in directories for path in find_files(directory)]
