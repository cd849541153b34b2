"""Resolve the paths in a data yaml or an image list, including paths from another machine."""

from pathlib import Path, PurePosixPath

from rankcut.data.annotations import RawDataset
from rankcut.data.images import IMAGE_SUFFIXES, find_files
from rankcut.data.readers.parsing import read_lines
from rankcut.errors import InputError


def find_split_images(
    yaml_path: Path, root: str, split: str, entry: str, dataset: RawDataset
) -> tuple[Path | None, list[Path]]:
    """Return the directory, list file or image that `entry` refers to, and its images.

    `root` is the `path` value of the data yaml. Only the test split may be missing or empty.
    """
    source, base, is_repaired = _resolve_entry(entry, yaml_path.parent, root)
    if not source:
        message = f"the {split} path {entry} does not exist"
        if split != "test":
            raise InputError(f"{yaml_path}: {message}. Fix that line.")
        dataset.add_finding("dropped", yaml_path, f"{message}, so there is no test split")
        return None, []
    if is_repaired:
        dataset.add_finding("repaired", yaml_path, f"{entry} does not exist; used {source}")
    if source.is_dir():
        images = find_files(source)
    elif source.suffix.lower() in IMAGE_SUFFIXES:
        images = [source]
    else:
        images = _read_image_list(source, [base, yaml_path.parent], dataset)
    if not images:
        message = f"there are no {split} images in {source}"
        if split != "test":
            raise InputError(f"{yaml_path}: {message}. Fix that line.")
        dataset.add_finding("noted", yaml_path, message)
    return source, images


def _resolve_entry(entry: str, yaml_directory: Path, root: str) -> tuple[Path | None, Path, bool]:
    """Return the path of `entry`, the dataset's base directory, and whether `entry` was stale."""
    root_path = Path(root.replace("\\", "/")).expanduser()
    base = yaml_directory / root_path
    source, is_repaired = _resolve_path(entry, [base, yaml_directory])
    if not source and root_path.name:
        source, _ = _resolve_path(entry, [yaml_directory.parent / root_path])
    if not source:
        # `root` is from another machine, and its last components exist beside the data yaml.
        parts = root_path.parts
        bases = [yaml_directory.joinpath(*parts[start:]) for start in range(1, len(parts))]
        source, _ = _resolve_path(entry, bases)
        if source:
            base = next(filter(source.is_relative_to, bases), base)
    return source, base, is_repaired


def _resolve_path(
    entry: str, bases: list[Path], min_part_count: int = 1
) -> tuple[Path | None, bool]:
    """Return the path of `entry` under one of `bases`, and whether it was stale.

    A stale path is matched by its longest existing suffix of at least `min_part_count` components.
    """
    path = PurePosixPath(entry.strip().replace("\\", "/"))
    for base in bases:
        candidate = base / Path(path).expanduser()
        if candidate.exists():
            return candidate, False
    suffixes = [path.parts[start:] for start in range(1, len(path.parts) - min_part_count + 1)]
    # The suffix `images` alone has lost the name of its split, and could match every split.
    suffixes = [suffix for suffix in suffixes if suffix != ("images",)]
    candidates = (base.joinpath(*suffix) for suffix in suffixes for base in bases)
    return next(filter(Path.exists, candidates), None), True


def _read_image_list(list_file: Path, bases: list[Path], dataset: RawDataset) -> list[Path]:
    images, repaired_count = [], 0
    for location, line in read_lines(list_file):
        # Two components keep the image's directory, since file names repeat across splits.
        image, is_repaired = _resolve_path(line, [list_file.parent, *bases], min_part_count=2)
        if image:
            images.append(image)
            repaired_count += is_repaired
        else:
            message = f"{line.strip()} does not exist. Fix or remove the line"
            dataset.add_finding("refused", location, message)
    if repaired_count:
        message = f"{repaired_count} paths do not exist; used the images in the dataset directory"
        dataset.add_finding("repaired", list_file, message)
    return images
