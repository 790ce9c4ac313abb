"""Trains a small transformer with block-sparse attention, beside its dense-masked twin.

    python train_transformer.py
    torchrun --standalone --nproc-per-node 2 train_transformer.py    # DistributedDataParallel

The task is to continue sequences that count upward by a hidden step. Exits with an error unless the
two losses agree and fall.
"""

import argparse
import copy
import os
from collections.abc import Callable
from functools import partial

import torch

# An optimizer would load it after the group is made. Its default arguments would then keep the
# group's threads alive, and those may abort the process as it exits.
import torch.distributed.nn
from torch import Tensor, distributed, nn
from torch.nn import functional

import blksp as bs

SYMBOLS, TOKENS, WIDTH, HEADS, LAYERS, BLOCK, BATCH = 16, 128, 64, 2, 2, 16, 4

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.to_heads = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.from_heads = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        q, k, v = self.to_heads(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.from_heads(attend(q, k, v).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(SYMBOLS, WIDTH)
        self.positions = nn.Parameter(0.1 * torch.randn(TOKENS, WIDTH))
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.output = nn.Linear(WIDTH, SYMBOLS)

    def forward(self, symbols: Tensor, attend: Attend) -> Tensor:
        x = self.embedding(symbols) + self.positions
        for layer in self.layers:
            x = layer(x, attend)
        return self.output(x)


def train(model: nn.Module, attend: Attend, batches: Tensor) -> Tensor:
    """The loss of each step, over all ranks."""
    if distributed.is_initialized():
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    losses = []
    for batch in batches:
        loss = functional.cross_entropy(model(batch[:, :-1], attend).mT, batch[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    history = torch.stack(losses)
    if distributed.is_initialized():
        distributed.all_reduce(history)
        history /= distributed.get_world_size()
    return history


def join_ranks(kind: str) -> tuple[int, torch.device]:
    """Ranks may share a GPU, which NCCL does not allow."""
    if "RANK" not in os.environ:
        return 0, torch.device(kind)
    gpus = torch.cuda.device_count() if kind == "cuda" else 0
    if gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    has_own_gpu = gpus >= int(os.environ["LOCAL_WORLD_SIZE"])
    distributed.init_process_group("nccl" if has_own_gpu else "gloo")
    return distributed.get_rank(), torch.device(kind)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args()
    rank, device = join_ranks(options.device)

    layout = bs.patterns.longformer(TOKENS, BLOCK, window=BLOCK, global_tokens=[0], causal=True)
    visible = layout.to_mask(device).repeat_interleave(BLOCK, 1).repeat_interleave(BLOCK, 2).tril()
    sparse_attention = partial(bs.attention, layout=layout, causal=True)
    dense_attention = partial(functional.scaled_dot_product_attention, attn_mask=visible)

    torch.manual_seed(rank)
    starts, steps = torch.randint(SYMBOLS, (2, options.steps, BATCH, 1))
    batches = ((starts + (steps % 2 + 1) * torch.arange(TOKENS + 1)) % SYMBOLS).to(device)
    model = Transformer().to(device)
    dense = train(copy.deepcopy(model), dense_attention, batches)
    sparse = train(model, sparse_attention, batches)

    if distributed.is_initialized():
        distributed.destroy_process_group()
    if rank == 0:
        print("step  block-sparse  dense-masked")
        for step in sorted({*range(0, options.steps, 5), options.steps - 1}):
            print(f"{step:4}  {sparse[step]:12.5f}  {dense[step]:12.5f}")
    if not (torch.allclose(sparse, dense, rtol=1e-3) and sparse[-1] < sparse[0] / 2):
        raise SystemExit("the losses differ, or have not halved")


if __name__ == "__main__":
    main()
