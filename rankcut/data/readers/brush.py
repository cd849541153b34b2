"""Decode the bit-packed run-length encoding of Label Studio's brush masks."""

import io
import math

import numpy as np

from rankcut.data.readers.regions import validate_mask_shape

CHANNEL_COUNT = 4  # RGBA; the alpha channel is the mask


def decode_brush(encoded: list[int], width: float, height: float) -> np.ndarray:
    """Return the mask as an array of the image's height and width."""
    shape = (*validate_mask_shape(width, height), CHANNEL_COUNT)
    return _decode_runs(bytes(encoded), math.prod(shape)).reshape(shape)[..., -1]


def _decode_runs(encoded: bytes, expected_count: int) -> np.ndarray:
    """Decode a header and a sequence of runs.

    The header holds the value count, the bit width of a value, and four bit widths for run
    lengths. A run holds a repeat flag, the index of its length's bit width, the length, and
    either one repeated value or that many values.
    """
    bits = io.StringIO("".join(f"{byte:08b}" for byte in encoded))

    def read_integer(bit_count: int) -> int:
        return int(bits.read(bit_count), 2)

    value_count = read_integer(32)
    if value_count != expected_count:
        raise ValueError(f"the brush mask has {value_count} values, expected {expected_count}")
    value_width = read_integer(5) + 1
    length_widths = [read_integer(4) + 1 for _ in range(4)]
    values = bytearray()
    while len(values) < value_count:
        is_repeated = read_integer(1)
        length = read_integer(length_widths[read_integer(2)]) + 1
        if is_repeated:
            values += bytes([read_integer(value_width)]) * length
        else:
            values += bytes(read_integer(value_width) for _ in range(length))
    return np.frombuffer(values, np.uint8, value_count)
