"""Neighbourhood attention on an image, with a learned bias, in FlexAttention's own words.

Usage: flex_attention.py [DEVICE]
"""

import sys

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as flex

import blksp as bs

SIDE, REACH, HEADS = 32, 3, 4


def offsets(query: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
    return query // SIDE - key // SIDE, query % SIDE - key % SIDE


def neighbours(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    down, across = offsets(query, key)
    return (down.abs() <= REACH) & (across.abs() <= REACH)


def main(device: str) -> None:
    bias = torch.randn(HEADS, 2 * SIDE, 2 * SIDE, device=device, requires_grad=True)

    def add_bias(score: Tensor, batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        down, across = offsets(query, key)
        return score + bias[head, down + SIDE, across + SIDE]

    q, k, v = torch.randn(3, 1, HEADS, SIDE * SIDE, 32, device=device)
    mask = bs.create_block_mask(neighbours, None, None, SIDE * SIDE, SIDE * SIDE, device, 64)
    o = bs.flex_attention(q, k, v, add_bias, mask)
    (gradient,) = torch.autograd.grad(o.square().sum(), bias)
    print(f"{mask.sparsity():.0f}% of the blocks are skipped")
    print(f"{int(gradient.count_nonzero())} elements of the bias have a gradient")

    with torch.no_grad():
        difference = (o - flex.flex_attention(q, k, v, add_bias, mask)).abs().max()
    print(f"the largest difference from PyTorch is {difference:.1e}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "cuda" if torch.cuda.is_available() else "cpu")
