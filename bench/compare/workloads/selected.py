"""Attention over lists of key blocks, which are new in each call or never change."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

import blksp

from ..timing import FLUSHED, LOOP, ONCE
from ..workload import Call, Setup, Workload, backward, training
from ._attention import HEAD_SIZE, Operands, flex_attention, if_small, reference

T = TypeVar("T")


@dataclass(frozen=True)
class Shape:
    batch: int
    heads: int
    key_heads: int
    keys: int
    block: int
    top: int = 0  # The blocks in a list. With 0, each is in it with a probability of 10%.
    causal: bool = False
    fixed: bool = False
    per_token: bool = False  # A token has a list for each key head, and tokens are stored first.
    decodes: bool = False  # One query, with a list for each key head.

    def small(self) -> "Shape":
        key_heads = 1 if self.per_token else 2
        heads = key_heads * self.heads // self.key_heads
        sizes = {"batch": min(self.batch, 2), "keys": 4 * self.block, "top": min(self.top, 2)}
        return Shape(**vars(self) | sizes | {"heads": heads, "key_heads": key_heads})

    @property
    def blocks(self) -> tuple[int, int]:
        return 1 if self.per_token or self.decodes else self.block, self.block


@dataclass
class Selected(Operands):
    shape: Shape
    draws: list[Tensor]  # Each is (batch, heads or key heads, rows, top), padded with -1.

    def each_draw(self, make: Callable[[Tensor], T]) -> Callable[[int], T]:
        """A library's form of the indices. Making it is timed, unless they never change."""
        if self.shape.fixed:
            made = make(self.draws[0])
            return lambda _: made
        return lambda draw: make(self.draws[draw])

    def mask(self, indices: Tensor) -> Tensor:
        columns = self.shape.keys // self.shape.block
        grid = indices.new_zeros((*indices.shape[:-1], 1 + columns), dtype=torch.bool)
        return grid.scatter_(-1, indices.long() + 1, True)[..., 1:]  # Column 0 takes the padding.


def build(setup: Setup, shape: Shape) -> Selected:
    def operand(heads: int, tokens: int) -> Tensor:
        if shape.per_token:
            return setup.randn(shape.batch, tokens, heads, HEAD_SIZE).transpose(1, 2)
        return setup.randn(shape.batch, heads, tokens, HEAD_SIZE)

    q = operand(shape.heads, 1 if shape.decodes else shape.keys)
    k, v = operand(shape.key_heads, shape.keys), operand(shape.key_heads, shape.keys)
    count = 1 if shape.fixed else setup.size(LOOP, ONCE).draws
    return Selected(q, k, v, shape, [draw_indices(shape, setup.device) for _ in range(count)])


def draw_indices(shape: Shape, device: torch.device) -> Tensor:
    """Unsorted. Except in decoding, a row has its own block."""
    height, width = shape.blocks
    columns = torch.arange(shape.keys // width, device=device)
    own = torch.arange(0, 1 if shape.decodes else shape.keys, height, device=device) // width
    heads = shape.key_heads if height == 1 else shape.heads
    scores = torch.rand(shape.batch, heads, len(own), len(columns), device=device)
    if not shape.top:
        scores -= 0.9
    if not shape.decodes:
        scores.masked_fill_(columns == own[:, None], 2)
    if shape.causal:
        scores.masked_fill_(columns > own[:, None], -1)
    values, indices = scores.topk(shape.top or len(columns))
    return torch.where(values >= 0, indices, -1).int()


def block_lists(mask: Tensor, causal: bool) -> list[Tensor]:
    """Counts and indices of the blocks that the causal mask cuts, and then of the full ones."""
    cut = torch.zeros_like(mask, memory_format=torch.contiguous_format)
    if causal:
        cut.diagonal(dim1=-2, dim2=-1).fill_(True)
    lists = []
    for part in (cut, (mask ^ cut).contiguous()):
        order = part.to(torch.uint8).argsort(stable=True, descending=True)
        lists += [part.sum(-1, dtype=torch.int32), order.int()]
    return lists


def with_blksp(p: Selected) -> Call:
    def make(indices: Tensor) -> blksp.Layout | blksp.Selection:
        if p.shape.fixed:
            return blksp.Layout.from_mask(p.mask(indices).contiguous(), p.shape.block)
        return blksp.Selection(indices, p.shape.blocks)

    pattern = p.each_draw(make)
    return lambda draw: blksp.attention(p.q, p.k, p.v, pattern(draw), causal=p.shape.causal)


def with_cudnn(p: Selected, keeps_metadata: bool = False) -> Call:
    from cudnn import BSA

    block, keys = p.shape.block, p.shape.keys
    options = {"block_sparse_num": p.shape.top, "sparse_block_size": block}
    kept = {}
    if keeps_metadata:
        kept["metadata"] = BSA.block_sparse_attention_backward_metadata(
            p.draws[0], seqlen_q=keys, seqlen_k=keys, **options
        )
    operands = [x.detach() for x in p.leaves]

    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, indices: Tensor, *_: Tensor) -> Any:
            o, lse = BSA.block_sparse_attention_forward(*operands, indices, **options)
            ctx.saved = o.detach(), lse, indices
            return o

        @staticmethod
        def backward(ctx: Any, *grad_o: Tensor) -> Any:
            tensors = *grad_o, *operands, *ctx.saved
            dq, dk, dv = BSA.block_sparse_attention_backward(*tensors, **options, **kept)
            return None, dq, dk, dv

    indices = p.each_draw(lambda indices: indices)
    attend: Callable[..., Tensor] = Attention.apply
    return lambda draw: attend(indices(draw), *p.leaves)


def with_fa4(p: Selected) -> Call:
    from flash_attn.cute import flash_attn_func
    from flash_attn.cute.block_sparsity import BlockSparseTensorsTorch

    def tensors(mask: Tensor) -> Any:
        lists = block_lists(mask, p.shape.causal)
        return BlockSparseTensorsTorch(*lists, block_size=p.shape.blocks)

    def make(indices: Tensor) -> dict[str, Any]:
        mask = p.mask(indices)
        by_columns = tensors(mask.mT) if torch.is_grad_enabled() else None
        return {"block_sparse_tensors": tensors(mask), "block_sparse_tensors_bwd": by_columns}

    keywords = p.each_draw(make)

    def call(draw: int) -> Any:
        o, _ = flash_attn_func(*p.tokens_first(), causal=p.shape.causal, **keywords(draw))
        return o.transpose(1, 2)

    return call


def with_flex(p: Selected) -> Call:
    from torch.nn.attention.flex_attention import BlockMask, and_masks

    block, causal = p.shape.block, p.shape.causal
    # Its default tiles are larger than a block below 128.
    names = "BLOCK_M", "BLOCK_N", "BLOCK_M1", "BLOCK_N1", "BLOCK_M2", "BLOCK_N2"
    tiles = dict.fromkeys(names, block) if block < 128 else None
    attend = flex_attention(p.q, tune=block < 128 or p.shape.fixed)
    is_seen = (lambda b, h, i, j: j <= i) if causal else None

    def make(indices: Tensor) -> BlockMask:
        mask = p.mask(indices)
        rule = is_seen
        if not mask.is_cuda:  # The eager form ignores the lists.
            rule = and_masks(
                lambda b, h, i, j: mask[b, h, i // block, j // block], *filter(None, [is_seen])
            )
        cut_counts, cut, full_counts, full = block_lists(mask, causal)
        return BlockMask.from_kv_blocks(cut_counts, cut, full_counts, full, block, rule)

    block_mask = p.each_draw(make)
    options = {"enable_gqa": p.shape.heads != p.shape.key_heads, "kernel_options": tiles}
    return lambda draw: attend(*p.leaves, block_mask=block_mask(draw), **options)


def with_fla(p: Selected) -> Call:
    from fla.ops.nsa import parallel_nsa

    draws = [indices.transpose(1, 2).contiguous() for indices in p.draws]
    attend = partial(parallel_nsa, block_counts=p.shape.top, block_size=p.shape.block)
    return lambda draw: attend(*p.tokens_first(), block_indices=draws[draw]).transpose(1, 2)


def with_all_keys(p: Selected) -> Call:
    return lambda _: functional.scaled_dot_product_attention(*p.leaves, enable_gqa=True)


def with_reference(p: Selected) -> Call:
    def make(indices: Tensor) -> Tensor:
        pairs = p.mask(indices)
        for axis, repeats in enumerate((p.shape.heads // pairs.shape[1], *p.shape.blocks), 1):
            pairs = pairs.repeat_interleave(repeats, axis)
        return pairs.tril() if p.shape.causal else pairs

    mask = p.each_draw(make)
    return lambda draw: reference(*p.leaves, mask(draw))


SHAPES = {
    "select-video-b64": Shape(1, 12, 12, 32768, block=64, top=64),
    "select-video-b128": Shape(1, 12, 12, 32768, block=128, top=32),
    "select-prefill": Shape(1, 32, 8, 32768, block=128, top=16, causal=True),
    "select-long": Shape(1, 32, 32, 65536, block=64, top=32),
    "select-short": Shape(8, 16, 16, 4096, block=64, top=8),
    "fixed-b128": Shape(1, 32, 32, 16384, block=128, top=14, fixed=True),
    "fixed-b64": Shape(1, 32, 32, 16384, block=64, top=27, fixed=True),
}
TOKENS = Shape(1, 64, 4, 32768, block=64, top=16, causal=True, per_token=True)
DECODE = Shape(32, 32, 8, 32768, block=64, top=32, decodes=True)


def workloads(setup: Setup) -> Iterator[Workload[Selected]]:
    def make(
        name: str, shape: Shape, peers: dict[str, Callable[[Selected], Call]]
    ) -> Workload[Selected]:
        peers = {"blksp": with_blksp, **peers, **if_small(setup, with_reference)}
        return Workload(name, partial(build, setup, setup.size(shape, shape.small())), peers)

    for name, shape in SHAPES.items():
        peers: dict[str, Callable[[Selected], Call]] = {"fa4": with_fa4, "flex": with_flex}
        if not shape.causal:
            peers["cudnn"] = with_cudnn
        yield make(name, shape, peers)
        if shape.fixed and shape.block == 64:
            peers["cudnn-planned"] = partial(with_cudnn, keeps_metadata=True)
        yield training(make(name, shape, peers))

    tokens = make("select-tokens", TOKENS, {"fla": with_fla})
    yield from (tokens, training(tokens))
    decode = make("select-decode", DECODE, {"sdpa-all-keys": with_all_keys})
    yield replace(decode, unchecked=("sdpa-all-keys",))

    for block in (32, 64, 128):
        shape = Shape(1, 32, 32, 16384, block, fixed=True)
        layout = replace(
            make(f"attention-b{block}-d10", shape, {"flex": with_flex}), method=FLUSHED
        )
        yield from (layout, backward(layout))
