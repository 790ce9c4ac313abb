"""Block-sparse GPU operations for PyTorch, with the interface of blksprs: `import blksp as bs`."""

from blksp import bsr, layouting, nn, ops, patterns, utils
from blksp._layout import Layout
from blksp._runtime.library import lib as _lib
from blksp._selection import Selection
from blksp._tensor import BlksprsTensor
from blksp.ops._dense_attention import attention
from blksp.ops._experts import experts
from blksp.ops._flex_attention import create_block_mask, flex_attention
from blksp.ops._grouped_matmul import grouped_matmul
from blksp.ops._mixed_matmul import matmul
from blksp.ops._relative_terms import RelativeTerms
from blksp.ops._sdpa import scaled_dot_product_attention
from blksp.ops._select_blocks import select_blocks

__all__ = [
    "BlksprsTensor",
    "Layout",
    "RelativeTerms",
    "Selection",
    "attention",
    "bsr",
    "create_block_mask",
    "experts",
    "flex_attention",
    "grouped_matmul",
    "layouting",
    "matmul",
    "nn",
    "ops",
    "patterns",
    "scaled_dot_product_attention",
    "select_blocks",
    "utils",
    "version",
]

__version__: str = _lib.version().decode()


def version() -> str:
    return __version__
