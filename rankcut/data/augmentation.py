"""Batched augmentation on the device: mosaic, scale, translation, rotation, flips and color."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rankcut.data.image_cache import PADDING_VALUE, ImageCache, to_device
from rankcut.device.optimizations import get_memory_format

# Images of a class that occurs in a smaller fraction of the images are oversampled.
RARE_CLASS_FRACTION = 0.1
CALIBRATION_BATCH_PIXELS = 8 * 320**2
MIN_CALIBRATION_BATCHES = 6
MIN_CALIBRATION_IMAGES = 32
CALIBRATION_START_STEP = 1 << 20  # beyond the batches that any distillation reads
MIN_GPU_LABEL_CAPACITY = 64
# Each tile's top left corner relative to the mosaic's center, in units of the tile's size.
MOSAIC_CORNERS = ((-1, -1), (0, -1), (-1, 0), (0, 0))

# Images, and their rows from `ImageCache.get_labels`, padded with rows of zeros.
Batch = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Augmentation:
    """The Ultralytics settings of the same names, with its defaults."""

    scale: float = 0.5
    translate: float = 0.1
    degrees: float = 0.0
    fliplr: float = 0.5
    flipud: float = 0.0
    hsv_s: float = 0.7
    hsv_v: float = 0.4
    mosaic: float = 1.0

    @classmethod
    def from_train_args(cls, train_args: Mapping[str, Any]) -> Self:
        names = [field.name for field in fields(cls)]
        numeric_names = [name for name in names if isinstance(train_args.get(name), int | float)]
        return cls(**{name: train_args[name] for name in numeric_names})


def generate_batches(
    image_cache: ImageCache, batch_size: int, augmentation: Augmentation, seed: int, start: int = 0
) -> Iterator[Batch]:
    """Yield batches indefinitely from step `start`. Each depends only on `seed` and its step."""
    flip_indices = image_cache.skeleton.flip_indices if image_cache.skeleton else ()
    if image_cache.skeleton and not flip_indices:
        # Keypoints cannot be mirrored without `flip_idx`.
        augmentation = replace(augmentation, fliplr=0, flipud=0)
    image_size = image_cache.imgsz
    color_ranges = [[augmentation.hsv_s], [augmentation.hsv_v]]
    index_pool = _oversample_rare_classes(image_cache)
    index_stream = _generate_indices(index_pool, seed, start * batch_size)
    for step in itertools.count(start):
        indices = np.fromiter(index_stream, int, batch_size)
        rng = np.random.default_rng([seed, step, 1])
        matrices, shifts = _sample_affine_transforms(rng, batch_size, augmentation)
        color_gains = 1 + rng.uniform(-1, 1, (2, batch_size)) * color_ranges
        if rng.random() < augmentation.mosaic:
            tile_indices = np.column_stack((indices, rng.choice(index_pool, (batch_size, 3))))
            pixels, source_labels = _build_mosaics(image_cache, tile_indices)
            mosaic_centers = rng.uniform(-1, 1, (batch_size, 2, 1))
            shifts = shifts + (matrices @ mosaic_centers)[..., 0]
        else:
            pixels = image_cache.get_pixels(indices)
            source_labels = [image_cache.get_labels(index) for index in indices]
        images = _warp_images(pixels, image_size, matrices, shifts, color_gains)
        labels = [
            _transform_labels(rows, matrix, shift, image_size, flip_indices)
            for rows, matrix, shift in zip(source_labels, matrices, shifts, strict=True)
        ]
        yield images, _pad_labels(labels, image_cache.device)


def sample_calibration_batches(
    image_cache: ImageCache, augmentation: Augmentation, seed: int
) -> list[Batch]:
    """Return the batches for channel ranking, block fitting and sensitivity estimation."""
    batch_size = get_calibration_batch_size(image_cache.imgsz)
    batch_count = max(MIN_CALIBRATION_BATCHES, MIN_CALIBRATION_IMAGES // batch_size)
    augmentation = replace(augmentation, mosaic=min(augmentation.mosaic, 0.5))
    batches = generate_batches(image_cache, batch_size, augmentation, seed, CALIBRATION_START_STEP)
    return list(itertools.islice(batches, batch_count))


def scale_labels(labels: Tensor, scale: float) -> Tensor:
    """Return the `labels` of a batch whose images were resized by `scale`."""
    return torch.cat((labels[..., :1], labels[..., 1:] * scale), -1)


def get_calibration_batch_size(imgsz: int) -> int:
    return min(max(CALIBRATION_BATCH_PIXELS // imgsz**2, 1), 16)


def _oversample_rare_classes(image_cache: ImageCache) -> np.ndarray:
    """Return one epoch's image indices, by repeat factor sampling (LVIS, arXiv 1908.03195)."""
    image_count = len(image_cache)
    image_classes = [set(sample.classes.tolist()) for sample in image_cache.samples]
    images_per_class = Counter(itertools.chain.from_iterable(image_classes))
    rarest_counts = [
        min((images_per_class[index] for index in classes), default=image_count)
        for classes in image_classes
    ]
    repeat_factors = np.sqrt(RARE_CLASS_FRACTION * image_count / np.array(rarest_counts))
    return np.repeat(np.arange(image_count), repeat_factors.round().clip(min=1).astype(int))


def _generate_indices(index_pool: np.ndarray, seed: int, start: int) -> Iterator[int]:
    """Chain one permutation of `index_pool` per epoch, and skip the first `start` indices."""
    first_epoch, offset = divmod(start, len(index_pool))
    epochs = (
        np.random.default_rng([seed, epoch, 0]).permutation(index_pool)
        for epoch in itertools.count(first_epoch)
    )
    return itertools.islice(itertools.chain.from_iterable(epochs), offset, None)


def _sample_affine_transforms(
    rng: np.random.Generator, count: int, augmentation: Augmentation
) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` transforms `matrix @ point + shift`, in coordinates from -1 to 1."""
    angles = np.radians(rng.uniform(-augmentation.degrees, augmentation.degrees, count))
    cosines, sines = np.cos(angles), np.sin(angles)
    rotations = np.stack((cosines, -sines, sines, cosines), 1).reshape(-1, 2, 2)
    flips = np.where(rng.random((count, 2)) < (augmentation.fliplr, augmentation.flipud), -1, 1)
    scales = np.maximum(1 + rng.uniform(-augmentation.scale, augmentation.scale, count), 0.1)
    shifts = 2 * rng.uniform(-augmentation.translate, augmentation.translate, (count, 2))
    return rotations * flips[..., None] * scales[:, None, None], shifts


def _build_mosaics(
    image_cache: ImageCache, tile_indices: np.ndarray
) -> tuple[Tensor, list[np.ndarray]]:
    """Return one mosaic and its labels for each row of four `tile_indices`.

    A mosaic has twice the image size, and its tiles meet at its center. Label coordinates are
    relative to its central crop of the image size.
    """
    image_size = image_cache.imgsz
    corners = image_size + image_cache.sizes[tile_indices] * MOSAIC_CORNERS
    shifts = corners - image_cache.offsets[tile_indices]  # (mosaics, tiles, 2)
    # A cyclic shift moves each image to the center, and its letterbox padding to the outside.
    tiles = _roll_tiles(image_cache.get_pixels(tile_indices.ravel()), shifts.reshape(-1, 2))
    quadrants = tiles.unflatten(0, (-1, 2, 2)).transpose(2, 3)
    mosaics = quadrants.reshape(-1, 2 * image_size, 2 * image_size, 3)
    labels = []
    for indices, label_shifts in zip(tile_indices, shifts - image_size / 2, strict=True):
        tile_labels = [image_cache.get_labels(index) for index in indices]
        for label_rows, (x, y) in zip(tile_labels, label_shifts, strict=True):
            label_rows[:, 1::2] += x
            label_rows[:, 2::2] += y
        labels.append(np.concatenate(tile_labels))
    return mosaics, labels


def _roll_tiles(tiles: Tensor, shifts: np.ndarray) -> Tensor:
    """Shift each of the square `tiles` cyclically by its (x, y) in `shifts`."""
    if tiles.is_cpu:  # `gather` saves kernel launches, but is several times slower on a CPU
        pairs = zip(tiles, shifts.tolist(), strict=True)
        return torch.stack([tile.roll(shift, (1, 0)) for tile, shift in pairs])
    size = tiles.shape[1]
    columns, rows = to_device((np.arange(size) - shifts[..., None]) % size, tiles.device).unbind(1)
    tiles = tiles.gather(1, rows[:, :, None, None].expand_as(tiles))
    return tiles.gather(2, columns[:, None, :, None].expand_as(tiles))


def _warp_images(
    pixels: Tensor,
    image_size: int,
    matrices: np.ndarray,
    shifts: np.ndarray,
    color_gains: np.ndarray,
) -> Tensor:
    """Apply the affine transforms, and `color_gains`, which holds saturation and value factors."""
    # grid_sample needs the transform from output to input coordinates.
    inverse = np.linalg.inv(matrices) * image_size / pixels.shape[1]
    theta = np.concatenate((inverse, -inverse @ shifts[..., None]), 2).astype(np.float32)
    gains = color_gains.T.astype(np.float32)
    tensors = pixels, to_device(theta, pixels.device), to_device(gains, pixels.device)
    # A CPU is fastest on one image at a time, as a whole batch in float32 exceeds its caches.
    chunk_size = 1 if pixels.is_cpu else len(pixels)
    chunks = zip(*(tensor.split(chunk_size) for tensor in tensors), strict=True)
    images = torch.cat([_warp_chunk(image_size, *chunk) for chunk in chunks])
    return images.contiguous(memory_format=get_memory_format(images.device))


def _warp_chunk(image_size: int, pixels: Tensor, theta: Tensor, gains: Tensor) -> Tensor:
    shape = [len(pixels), 3, image_size, image_size]
    grid = functional.affine_grid(theta, shape, align_corners=False)
    # The offset turns grid_sample's zero padding into `PADDING_VALUE`.
    images = pixels.permute(0, 3, 1, 2).float().sub_(PADDING_VALUE)
    images = functional.grid_sample(images, grid, align_corners=False).add_(PADDING_VALUE).div_(255)
    saturation, value = gains.T[..., None, None, None]
    return torch.lerp(images.amax(1, keepdim=True), images, saturation).mul_(value).clamp_(0, 1)


def _transform_labels(
    labels: np.ndarray,
    matrix: np.ndarray,
    shift: np.ndarray,
    image_size: int,
    flip_indices: tuple[int, ...],
) -> np.ndarray:
    """Apply an affine transform to one image's `labels`, and return the rows that stay visible."""
    centers = (labels[:, 1:3] + labels[:, 3:5]) / image_size - 1
    centers = (centers @ matrix.T + shift + 1) * image_size / 2
    extents = (labels[:, 3:5] - labels[:, 1:3]) @ abs(matrix).T
    top_left = (centers - extents / 2).clip(0, image_size)
    bottom_right = (centers + extents / 2).clip(0, image_size)
    clipped_extents = bottom_right - top_left
    # Ultralytics' rule: more than 2 px in each dimension, and more than 10% of the area.
    is_visible = (clipped_extents > 2).all(1) & (clipped_extents.prod(1) > 0.1 * extents.prod(1))
    boxes = np.concatenate((labels[:, :1], top_left, bottom_right), 1)[is_visible]
    if labels.shape[1] == boxes.shape[1]:
        return boxes
    points = np.stack((labels[is_visible, 5::2], labels[is_visible, 6::2]), 2) - image_size / 2
    points = points @ matrix.T + (shift + 1) * image_size / 2
    if flip_indices and np.linalg.det(matrix) < 0:
        points = points[:, flip_indices]
    return np.hstack((boxes, points.reshape(len(boxes), labels.shape[1] - 5)))


def _pad_labels(labels: list[np.ndarray], device: torch.device) -> Tensor:
    """Stack the images' label rows on `device`, padded with rows of zeros."""
    capacity = max(1, *map(len, labels))
    if device.type != "cpu":
        # Each new shape costs a CUDA graph capture, so round up to a power of two.
        capacity = max(1 << (capacity - 1).bit_length(), MIN_GPU_LABEL_CAPACITY)
    padded = np.zeros((len(labels), capacity, labels[0].shape[1]), np.float32)
    for index, rows in enumerate(labels):
        padded[index, : len(rows)] = rows
    return to_device(padded, device)
