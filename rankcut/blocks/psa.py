"""Partial self-attention (PSA) of YOLOv10 (arXiv 2405.14458), as Ultralytics' `PSA` row.

It follows the backbone, as in the paper. Because it is inserted into a trained model, it is
initialized near the identity instead of randomly.
"""

from torch import nn

from rankcut.blocks.block import Block
from rankcut.layers.row import Layer, Row


def rewrite_row(row: Row) -> Row:
    return Row(row.sources, 1, "PSA", (row.width,))


def initialize_weights(new: Layer, old: Layer) -> None:
    """Initialize `new` as close to the identity as its two activations allow."""
    nn.init.dirac_(new.cv1.conv.weight)
    nn.init.dirac_(new.cv2.conv.weight)
    new.cv1.bn.bias.fill_(2.0)  # toward the activation's linear region
    new.attn.proj.bn.weight.zero_()
    new.ffn[-1].bn.weight.zero_()


PSA = Block(
    name="psa",
    site_kind="deepest",
    rewrite_row=rewrite_row,
    initialize_weights=initialize_weights,
    reduces_cost=False,
)
