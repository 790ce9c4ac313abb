"""The same call on blksp and on blksprs, with every operand compressed as blksprs requires."""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ..timing import FLUSHED, LOOP, Method
from ..workload import Call, Setup, Workload, backward
from . import products
from ._blocks import expand, random_blocks, random_mask

MOVES = (
    *("to_sparse", "to_dense", "build_layout", "transpose", "softmax", "row_sum", "row_max"),
    *("gather", "scatter_sum", "repeat", "split", "adapt_layout"),
)


@dataclass
class Operation:
    apply: Callable[[ModuleType, dict[str, Any] | None], Any]  # Takes a library and a layout cache.
    leaves: tuple[Tensor, ...] = ()


def matmul(build: Callable[[], products.Product]) -> Operation:
    p = build()
    arguments = p.a, p.masks[0], p.b, p.masks[1], p.masks[2], p.size
    return Operation(lambda bs, cache: bs.ops.matmul(*arguments, cache))


def small(setup: Setup) -> products.Product:
    mask = random_mask(setup, 8, 8, 8, density=0.5)
    x = random_blocks(setup, mask, 32)
    return products.Product(x, x, (mask, mask, mask), 32)


def move(setup: Setup, name: str) -> Operation:
    size, mask = 64, random_mask(setup, 16, 128, 128, density=0.1, diagonal=True)
    x = random_blocks(setup, mask, size, torch.float32)
    dense = expand(x, mask) if name in ("to_sparse", "build_layout") else None
    # An index stays within its own block, which is therefore present.
    first_columns = size * mask.nonzero()[:, 2].int().view(-1, 1, 1)
    index = first_columns + torch.randint(size, x.shape, dtype=torch.int32, device=setup.device)
    indexed = x, mask, 2, index, mask, size
    finer = mask.repeat_interleave(2, 1).repeat_interleave(2, 2)
    calls: dict[str, Callable[[ModuleType, Any], Any]] = {
        "to_sparse": lambda bs, cache: bs.ops.to_sparse(dense, mask, size, cache),
        "to_dense": lambda bs, cache: bs.ops.to_dense(x, mask, size, 0, cache),
        "build_layout": lambda bs, _: bs.layouting.build_sparsity_layout(dense, size),
        "transpose": lambda bs, cache: bs.ops.transpose(x, mask, size, cache),
        "softmax": lambda bs, cache: bs.ops.softmax(x, mask, size, True, cache),
        "row_sum": lambda bs, _: bs.ops.misc.row_wise_sum(x, mask, size, True),
        "row_max": lambda bs, _: bs.ops.misc.row_wise_max(x, mask, size, True),
        "gather": lambda bs, cache: bs.ops.gather(*indexed, cache),
        "scatter_sum": lambda bs, cache: bs.ops.scatter_reduce(*indexed, "sum", cache),
        "repeat": lambda bs, cache: bs.ops.repeat(x, mask, (2, 1, 1), size, None, cache),
        "split": lambda bs, cache: bs.ops.split(x, mask, 4, 2, size, cache),
        "adapt_layout": lambda bs, _: bs.ops.adapt_layout(x, mask, size, size // 2, finer),
    }
    return Operation(calls[name])


def attention(setup: Setup, size: int) -> Operation:
    count = 16384 // size
    pairs = random_mask(setup, 32, count, count, density=0.1, diagonal=True)
    full = random_mask(setup, 32, count, 128 // size)
    q, k, v = (random_blocks(setup, full, size) for _ in range(3))

    def apply(bs: ModuleType, cache: dict[str, Any] | None) -> Any:
        arguments = q, full, k, full, v, full, pairs, size
        return bs.ops.flash_attention(*arguments, layout_cache=cache, sparsity_layout_o=full)

    return Operation(apply, (q, k, v))


def prepare(library: str, defaults: bool, operation: Operation) -> Call:
    """Without `defaults`, validation is off and the layout cache is warm."""
    bs = importlib.import_module(library)
    (bs.utils.enable_validation if defaults else bs.utils.disable_validation)()
    cache: dict[str, Any] | None = None if defaults else {}
    return lambda _: operation.apply(bs, cache)


def workloads(setup: Setup) -> Iterator[Workload[Operation]]:
    def make(
        name: str, build: Callable[[], Operation], method: Method = FLUSHED, defaults: bool = False
    ) -> Workload[Operation]:
        peers = {library: partial(prepare, library, defaults) for library in ("blksp", "blksprs")}
        return Workload(f"ops-{name}", build, peers, method)

    for name, build in products.builders(setup).items():
        yield make(name, partial(matmul, build))
    yield make("small", partial(matmul, partial(small, setup)), LOOP)
    yield make("small-defaults", partial(matmul, partial(small, setup)), LOOP, defaults=True)
    for name in MOVES:
        yield make(name, partial(move, setup, name))
    for size in (32, 64):
        forward = make(f"attention-b{size}-d10", partial(attention, setup, size))
        yield from (forward, backward(forward))
