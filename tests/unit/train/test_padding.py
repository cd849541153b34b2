import pytest
import torch

from rankcut.train.padding import PERIOD, BorderPadding


@pytest.mark.quick
@pytest.mark.parametrize(("student_size", "padded_size"), [(160, 192), (96, 224)])
def test_padded_batch_keeps_labels_on_their_pixels(student_size, padded_size):
    images = torch.zeros(1, 3, 160, 160)
    images[..., 20:60, 10:30] = 1
    labels = torch.tensor([[[2.0, 10, 20, 30, 60], [0, 0, 0, 0, 0]]])
    padding = BorderPadding(160, student_size, 32)
    batches = list(padding.pad_batches([(images, labels)] * PERIOD))
    [(padded, shifted)] = [batch for batch in batches if batch[0].shape != images.shape]

    class_index, x1, y1, x2, y2 = shifted[0, 0].int().tolist()
    assert class_index == 2 and not shifted[0, 1].any()
    assert padded.shape[-1] == padded_size
    assert padded[..., y1:y2, x1:x2].sum() == (padded == 1).sum() == images.sum()
    assert padded[0, 0, 0, 0] == pytest.approx(114 / 255)
    assert padding.resize_for_student(padded).shape[-1] == student_size + 32
    assert padding.resize_for_student(images).shape[-1] == student_size
