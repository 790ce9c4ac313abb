"""Attention under a rule: causal, a window, or FlexAttention's mask and score functions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import blksp

from ..timing import FLUSHED
from ..workload import Call, Setup, Workload, backward, training
from ._attention import HEAD_SIZE, Operands, flex_attention, if_small, reference


@dataclass
class Masked(Operands):
    mask_mod: Callable[..., Tensor]
    score_mod: Callable[..., Tensor] | None = None
    window: int = 0

    def block_mask(self) -> Any:
        from torch.nn.attention.flex_attention import create_block_mask

        tokens = self.q.shape[2]
        return create_block_mask(self.mask_mod, None, None, tokens, tokens, self.q.device)


def causal(setup: Setup) -> Masked:
    heads, tokens = setup.size((32, 16384), (2, 256))
    q, k, v = (setup.randn(1, heads, tokens, HEAD_SIZE) for _ in range(3))
    return Masked(q, k, v, lambda b, h, i, j: j <= i)


def window(setup: Setup) -> Masked:
    keys = setup.size(1024, 16)
    return replace(
        causal(setup), mask_mod=lambda b, h, i, j: (j <= i) & (j > i - keys), window=keys
    )


def alibi(setup: Setup) -> Masked:
    problem = causal(setup)
    heads = problem.q.shape[1]
    slopes = 2 ** torch.linspace(-8 / heads, -8, heads, device=setup.device)
    return replace(problem, score_mod=lambda score, b, h, i, j: score - slopes[h] * (i - j))


def image(setup: Setup) -> Masked:
    width, radius = setup.size((128, 16), (16, 2))

    def is_near(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        down, across = i // width - j // width, i % width - j % width
        return (down.abs() <= radius) & (across.abs() <= radius)

    return replace(causal(setup), mask_mod=is_near)


def with_blksp_options(p: Masked) -> Call:
    return lambda _: blksp.attention(*p.leaves, causal=True, window=p.window)


def with_blksp_functions(p: Masked) -> Call:
    block_mask = p.block_mask()
    return lambda _: blksp.flex_attention(*p.leaves, p.score_mod, block_mask)


def with_flex(p: Masked, tune: bool = False) -> Call:
    attend, block_mask = flex_attention(p.q, tune), p.block_mask()
    return lambda _: attend(*p.leaves, p.score_mod, block_mask)


def with_fa4(p: Masked) -> Call:
    from flash_attn.cute import flash_attn_func

    options = {"window_size": (p.window - 1, 0)} if p.window else {}
    return lambda _: flash_attn_func(*p.tokens_first(), causal=True, **options)[0].transpose(1, 2)


def with_cudnn(p: Masked) -> Call:
    def call(_: int) -> Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return functional.scaled_dot_product_attention(*p.leaves, is_causal=True)

    return call


def with_reference(p: Masked) -> Call:
    heads, tokens = (torch.arange(count, device=p.q.device) for count in p.q.shape[1:3])
    place = 0, heads[:, None, None], tokens[:, None], tokens
    zeros = torch.zeros(len(tokens), device=p.q.device)
    bias = p.score_mod(zeros, *place) if p.score_mod else zeros  # These score functions only add.
    mask = torch.where(p.mask_mod(*place), bias, -torch.inf)
    return lambda _: reference(*p.leaves, mask)


def workloads(setup: Setup) -> Iterator[Workload[Masked]]:
    check = if_small(setup, with_reference)
    peers: dict[str, Callable[[Masked], Call]]
    for build in (causal, window):
        peers = {"blksp": with_blksp_options, "fa4": with_fa4}
        peers |= {"flex": partial(with_flex, tune=True), **check}
        if build is causal:
            peers["sdpa-cudnn"] = with_cudnn
        looped = Workload(build.__name__, partial(build, setup), peers)
        flushed = replace(looped, name=f"attention-{looped.name}", method=FLUSHED)
        yield from (looped, training(looped), flushed, backward(flushed))
    for build in (alibi, image):
        peers = {"blksp": with_blksp_functions, "flex": with_flex, **check}
        looped = Workload(build.__name__, partial(build, setup), peers)
        yield from (looped, training(looped))
