"""Decoded pixels and label scaling, compared with Ultralytics' dataset loader."""

import cv2
import numpy as np
import pytest
from PIL import Image
from ultralytics.data.dataset import YOLODataset
from ultralytics.data.utils import IMG_FORMATS

from rankcut.data.images import decode_image, find_files
from rankcut.data.loading import check_dataset
from rankcut.errors import InputError

WIDTH, HEIGHT = 48, 32
ORIENTATION_TAG = 274
CONTAINERS = {
    "jpg": "JPEG",
    "mpo": "MPO",
    "png": "PNG",
    "webp": "WEBP",
    "tif": "TIFF",
    "dng": "TIFF",
    "avif": "AVIF",
    "heif": "AVIF",  # the HEIF codec that Pillow encodes without a plugin
}
MODES = {
    "png": ["1", "L", "LA", "P", "RGBA"],
    "jpg": ["L", "CMYK"],
    "tiff": ["1", "L", "LA", "P", "RGBA", "CMYK"],
    "bmp": ["L", "P", "RGB"],
    "webp": ["RGBA"],
    "avif": ["L", "RGBA"],
    "jp2": ["L", "RGB"],
}


def generate_pixels(channel_count=4, dtype=np.uint8):
    shape = HEIGHT, WIDTH, channel_count
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)


def write_image_variants(directory):
    image = Image.fromarray(generate_pixels())
    for extension, container in CONTAINERS.items():
        for orientation in range(1, 9):
            exif = Image.Exif()
            exif[ORIENTATION_TAG] = orientation
            path = directory / f"{extension}_orientation_{orientation}.{extension}"
            image.convert("RGB").save(path, container, exif=exif)
    for extension, modes in MODES.items():
        for mode in modes:
            source = image if "A" in mode else image.convert("RGB")
            source.convert(mode).save(directory / f"{extension}_mode_{mode}.{extension}")
    for extension in ("png", "tif"):
        for channel_count in (1, 3, 4):
            path = directory / f"{extension}_16_bit_{channel_count}.{extension}"
            cv2.imwrite(str(path), generate_pixels(channel_count, np.uint16))
    first_page, *other_pages = image.split()
    first_page.save(directory / "pages.tif", save_all=True, append_images=other_pages)


def test_pixels_and_boxes_equal_those_of_ultralytics_loader(tmp_path):
    directory = tmp_path / "train"
    directory.mkdir()
    write_image_variants(directory)
    paths = sorted(directory.iterdir())
    for path in paths:
        path.with_suffix(".txt").write_text("0 0.25 0.5 0.25 0.5")
    (tmp_path / "data.yaml").write_text("train: train\nnames: [a]")
    splits = check_dataset(tmp_path).splits
    samples = {sample.path: sample for split in splits.values() for sample in split}
    loader = YOLODataset(directory, data={"names": {0: "a"}}, imgsz=WIDTH, augment=False)
    assert loader.im_files == list(map(str, paths))
    for index, path in enumerate(paths):
        expected_pixels, (height, width), _ = loader.load_image(index)
        assert np.array_equal(decode_image(path), expected_pixels), path.name
        expected_box = [width / 8, height / 4, 3 * width / 8, 3 * height / 4]
        assert samples[path].boxes.tolist() == [expected_box], path.name
        assert (samples[path].height, samples[path].width) == loader.labels[index]["shape"]


@pytest.mark.quick
def test_every_image_suffix_of_ultralytics_is_listed(tmp_path):
    for extension in IMG_FORMATS:
        (tmp_path / f"image.{extension.upper()}").touch()
    assert len(find_files(tmp_path)) == len(IMG_FORMATS)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "message"), [("image.heic", "pillow-heif"), ("image.jpg", "cannot be read")]
)
def test_truncated_image_is_rejected(name, message, tmp_path):
    encoded = cv2.imencode(".jpg", generate_pixels(3))[1].tobytes()
    (tmp_path / name).write_bytes(encoded[: 3 * len(encoded) // 4])
    with pytest.raises(InputError, match=message):
        decode_image(tmp_path / name)


@pytest.mark.quick
@pytest.mark.parametrize("channel_count", [1, 3])
def test_floating_point_tiff_is_rejected(channel_count, tmp_path):
    cv2.imwrite(str(tmp_path / "image.tif"), generate_pixels(channel_count).astype(np.float32))
    with pytest.raises(InputError, match=r"float32|cannot be read"):
        decode_image(tmp_path / "image.tif")
