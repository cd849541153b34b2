"""The registry of replacement blocks. A new block is one module and one entry here."""

from rankcut.blocks import cib, dual, head, psa, scdown
from rankcut.blocks.block import Block

BLOCKS: dict[str, Block] = {
    block.name: block
    for block in (
        cib.CIB,
        cib.CIB_LK,
        dual.DUAL,
        dual.DUAL_SUM,
        scdown.SCDOWN,
        head.LIGHT,
        head.NMS_FREE,
        psa.PSA,
    )
}
