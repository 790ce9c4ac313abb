"""One decoding step on a cache in shuffled pages."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

import blksp

from ..workload import Call, Setup, Workload
from ._attention import HEAD_SIZE, Operands, if_small, reference


@dataclass
class Paged(Operands):
    table: Tensor
    lengths: Tensor


def build(setup: Setup, page: int) -> Paged:
    batch, heads, key_heads, keys = setup.size((32, 32, 8, 8192), (2, 8, 2, 256))
    pages = batch * keys // page
    q = setup.randn(batch, heads, 1, HEAD_SIZE)
    k, v = (setup.randn(pages, page, key_heads, HEAD_SIZE).transpose(1, 2) for _ in range(2))
    table = torch.randperm(pages, dtype=torch.int32, device=setup.device).view(batch, -1)
    return Paged(q, k, v, table, table.new_full((batch,), keys))


def with_blksp(p: Paged) -> Call:
    return lambda _: blksp.attention(*p.leaves, page_table=p.table, key_lengths=p.lengths)


def with_fa4(p: Paged) -> Call:
    from flash_attn.cute import flash_attn_varlen_func

    attend = partial(flash_attn_varlen_func, *p.tokens_first())
    return lambda _: attend(page_table=p.table, seqused_k=p.lengths)[0].transpose(1, 2)


def with_reference(p: Paged) -> Call:
    k, v = (pool[p.table].transpose(1, 2).flatten(2, 3) for pool in (p.k, p.v))
    return lambda _: reference(p.q, k, v, None)


def workloads(setup: Setup) -> Iterator[Workload[Paged]]:
    peers = {"blksp": with_blksp, "fa4": with_fa4, **if_small(setup, with_reference)}
    for page in (16, 128):
        yield Workload(f"paged-{page}", partial(build, setup, page), peers)
