"""Block-sparse GPU operations for PyTorch, with the interface of blksprs: `import blksp as bs`."""

from blksp import bsr, layouting, nn, ops, patterns, utils
from blksp._layout import Layout
from blksp._runtime.library import lib as _lib
from blksp._selection import Selection
from blksp._tensor import BlksprsTensor
from blksp.ops._dense_attention import attention
from blksp.ops._experts import experts
from blksp.ops._grouped_matmul import grouped_matmul
from blksp.ops._mixed_matmul import matmul
from blksp.ops._relative_terms import RelativeTerms
from blksp.ops._select_blocks import select_blocks

__all__ = [
    "BlksprsTensor",
    "Layout",
    "RelativeTerms",
    "Selection",
    "attention",
    "bsr",
    "experts",
    "grouped_matmul",
    "layouting",
    "matmul",
    "nn",
    "ops",
    "patterns",
    "select_blocks",
    "utils",
    "version",
]

__version__: str = _lib.version().decode()


def version() -> str:
    return __version__
