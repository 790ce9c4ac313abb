"""Modules with block-sparse weights, and the pruning of models into them."""

from blksp.nn._checkpoints import load_sparse
from blksp.nn._layer import BlockSparseLinear
from blksp.nn._sparsify import sparsify

__all__ = ["BlockSparseLinear", "load_sparse", "sparsify"]
