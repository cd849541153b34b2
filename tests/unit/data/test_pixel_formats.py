"""Decoding images that are not plain 8-bit color."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from rankcut.data.images import decode_image
from rankcut.errors import InputError
from tests.support.datasets import HEIGHT, WIDTH, write_file


@pytest.mark.quick
def test_gray_16_bit_alpha_and_rotated_images_decode_to_three_channels(tmp_path):
    gray = np.full((HEIGHT, WIDTH), 100, np.uint8)
    Image.fromarray(gray).save(tmp_path / "gray.png")
    Image.fromarray(gray.astype(np.uint16) * 257).save(tmp_path / "16_bit.png")
    Image.fromarray(gray).convert("RGBA").save(tmp_path / "alpha.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(gray.T).save(tmp_path / "rotated.jpg", exif=exif)
    write_file(tmp_path / "trailing_bytes.jpg", (tmp_path / "rotated.jpg").read_bytes() + b"more")
    for path in tmp_path.iterdir():
        assert np.array_equal(decode_image(path), np.full((HEIGHT, WIDTH, 3), 100)), path


def test_oversized_image_is_rejected(tmp_path):
    Image.new("1", (11_000, 10_000)).save(tmp_path / "oversized.png")
    with pytest.raises(InputError, match="megapixels"):
        decode_image(tmp_path / "oversized.png")
