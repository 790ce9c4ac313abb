"""blksp-bench's products. An operand without absent blocks is dense."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

import blksp

from ..timing import FLUSHED
from ..workload import Call, Converted, Setup, Workload
from ._blocks import bsr_product, compress, expand, random_blocks, random_mask

Masks = tuple[Tensor, Tensor, Tensor]


@dataclass
class Product:
    a: Tensor  # Compressed, as is b
    b: Tensor
    masks: Masks  # Of a, b and the result
    size: int

    def dense(self) -> tuple[Tensor, Tensor]:
        return expand(self.a, self.masks[0]), expand(self.b, self.masks[1])


def _product(setup: Setup, size: int, masks: Masks, dtype: torch.dtype = torch.bfloat16) -> Product:
    a, b = (random_blocks(setup, mask, size, dtype) for mask in masks[:2])
    return Product(a, b, masks, size)


def weights(setup: Setup, size: int, density: float, dtype: torch.dtype) -> Product:
    count = 8192 // size
    full = random_mask(setup, 1, count, count // 2)
    sparse = random_mask(setup, 1, count, count, density=density)
    return _product(setup, size, (sparse, full, full), dtype)


def scores(setup: Setup) -> Product:
    tokens, pairs = random_mask(setup, 32, 128, 2), random_mask(setup, 32, 128, 128, density=0.1)
    return _product(setup, 64, (tokens, tokens.mT.contiguous(), pairs))


def values(setup: Setup) -> Product:
    tokens, pairs = random_mask(setup, 32, 128, 2), random_mask(setup, 32, 128, 128, density=0.1)
    return _product(setup, 64, (pairs, tokens, tokens))


def experts(setup: Setup) -> Product:
    a, b = random_mask(setup, 1, 128, 16), random_mask(setup, 1, 16, 256)
    count = setup.size(8, 2)
    rectangle = a.new_ones(a.shape[1] // count, b.shape[2] // count)
    return _product(setup, 128, (a, b, torch.block_diag(*[rectangle] * count)[None]))


def both_sparse(setup: Setup) -> Product:
    a, b, c = (random_mask(setup, 1, 256, 256, density=0.2) for _ in range(3))
    return _product(setup, 64, (a, b, c))


def builders(setup: Setup) -> dict[str, Callable[[], Product]]:
    cases = (16, 10), (32, 10), (64, 10), (128, 10), (64, 50), (128, 50)
    found: dict[str, Callable[[], Product]] = {
        f"weights-b{size}-d{percent}": partial(weights, setup, size, percent / 100, torch.bfloat16)
        for size, percent in cases
    }
    found["weights-b32-d10-f32"] = partial(weights, setup, 32, 0.1, torch.float32)
    for build in (scores, values, experts, both_sparse):
        found[build.__name__.replace("_", "-")] = partial(build, setup)
    return found


def with_blksp(p: Product) -> Call:
    layouts = [None if mask.all() else blksp.Layout.from_mask(mask, p.size) for mask in p.masks]
    layout_a, layout_b, layout_out = layouts
    a = expand(p.a, p.masks[0]) if layout_a is None else p.a
    b = expand(p.b, p.masks[1]) if layout_b is None else p.b
    return lambda _: blksp.matmul(a, b, layout_a=layout_a, layout_b=layout_b, layout_out=layout_out)


def with_dense(p: Product) -> Call:
    a, b = p.dense()
    return Converted(lambda _: a @ b, lambda c: c if p.masks[2].all() else compress(c, p.masks[2]))


def with_rectangles(p: Product) -> Call:
    """A batch of dense products, one for each rectangle on the diagonal."""
    rows, columns = int(p.masks[2][0, :, 0].sum()), int(p.masks[2][0, 0].sum())
    whole_a, whole_b = p.dense()
    a = whole_a[0].unflatten(0, (-1, rows * p.size))
    b = whole_b[0].unflatten(1, (-1, columns * p.size)).transpose(0, 1).contiguous()
    full = p.masks[2].new_ones(len(a), rows, columns)
    return Converted(lambda _: a @ b, partial(compress, mask=full))


def with_torch_bsr(p: Product) -> Call:
    a, b = (x[0] for x in p.dense())
    multiply = bsr_product(a, p.size)
    return lambda _: multiply(b)[None]


def workloads(setup: Setup) -> Iterator[Workload[Product]]:
    for name, build in builders(setup).items():
        peers = {"blksp": with_blksp, "dense": with_dense}
        if name.startswith("weights"):
            peers["torch-bsr"] = with_torch_bsr
        if name == "experts":
            peers["dense-batched"] = with_rectangles
        yield Workload(name, build, peers, FLUSHED)
