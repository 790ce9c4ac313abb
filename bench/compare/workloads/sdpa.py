"""scaled_dot_product_attention with a bool mask that hides most of its blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import blksp

from ..workload import Call, Setup, Workload, training
from ._attention import HEAD_SIZE, Operands

BLOCK = 128


@dataclass
class WithMask(Operands):
    mask: Tensor


def build(setup: Setup) -> WithMask:
    heads, blocks = setup.size((32, 64), (2, 3))
    q, k, v = (setup.randn(1, heads, blocks * BLOCK, HEAD_SIZE) for _ in range(3))
    with setup.device:
        # A tenth of the blocks, with the diagonal among them. None is full.
        chosen = (torch.rand(blocks, blocks) + torch.eye(blocks)).flatten()
        chosen = (chosen >= chosen.quantile(0.9).clamp_max(1)).view(blocks, blocks)
        pairs = chosen.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)
        return WithMask(q, k, v, pairs & (torch.rand(pairs.shape) < 0.9))


def with_function(attend: Callable[..., Tensor], p: WithMask) -> Call:
    return lambda _: attend(*p.leaves, p.mask)


def workloads(setup: Setup) -> Iterator[Workload[WithMask]]:
    peers = {
        "blksp": partial(with_function, blksp.scaled_dot_product_attention),
        "sdpa": partial(with_function, functional.scaled_dot_product_attention),
    }
    looped = Workload("sdpa-mask", partial(build, setup), peers)
    yield from (looped, training(looped))
