"""Calls so small that their time is the host's."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import blksp

from ..workload import Call, Setup, Workload

Qkv = tuple[Tensor, Tensor, Tensor]
Linear = tuple[nn.Linear, Tensor]
BLOCK = 64


def build_attention(setup: Setup) -> Qkv:
    q, k, v = (setup.randn(1, 2, 128, 64) for _ in range(3))
    return q, k, v


def with_blksp_attention(qkv: Qkv) -> Call:
    return lambda _: blksp.attention(*qkv, causal=True)


def with_sdpa(qkv: Qkv) -> Call:
    return lambda _: functional.scaled_dot_product_attention(*qkv, is_causal=True)


def build_linear(setup: Setup) -> Linear:
    layer = nn.Linear(4 * BLOCK, 4 * BLOCK, device=setup.device, dtype=torch.bfloat16)
    layer.requires_grad_(False).weight[:, : 2 * BLOCK] = 0
    return layer, setup.randn(16, 4 * BLOCK)


def with_dense(problem: Linear) -> Call:
    layer, x = problem
    return lambda _: layer(x)


def with_blksp_linear(problem: Linear) -> Call:
    dense, x = problem
    layer = blksp.nn.BlockSparseLinear.from_linear(dense, BLOCK)
    return lambda _: layer(x)


def workloads(setup: Setup) -> Iterator[Workload[Any]]:
    attention = {"blksp": with_blksp_attention, "sdpa": with_sdpa}
    yield Workload("host-attention", partial(build_attention, setup), attention)
    linear = {"blksp": with_blksp_linear, "dense": with_dense}
    yield Workload("host-linear", partial(build_linear, setup), linear)
