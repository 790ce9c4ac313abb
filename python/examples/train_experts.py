"""Trains a small mixture of experts, in one process or with its experts spread over the ranks.

    python train_experts.py
    torchrun --standalone --nproc-per-node 2 train_experts.py

Each rank has a share of the tokens and of the experts. All ranks gather all tokens, each applies
its own experts, and the results are summed. A choice of another rank's expert is simply skipped, so
no rank reads the routing, and every message has a fixed size. Exits with an error unless the loss
follows that of the whole model in one process, and falls.
"""

import argparse
from typing import Any

import torch
from torch import Tensor, distributed, nn
from train_transformer import join_ranks

import blksp as bs

EXPERTS, TOP, WIDTH, HIDDEN, TOKENS = 8, 2, 16, 32, 256


class SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        total = x.clone()
        distributed.all_reduce(total)
        return total

    backward = forward


class Mixture(nn.Module):
    def __init__(self, rank: int = 0, ranks: int = 1) -> None:
        super().__init__()
        self.rank, self.ranks = rank, ranks
        torch.manual_seed(0)
        self.router = nn.Linear(WIDTH, EXPERTS, bias=False)
        w_in = torch.randn(EXPERTS, 2 * HIDDEN, WIDTH) / WIDTH**0.5
        w_out = torch.randn(EXPERTS, WIDTH, HIDDEN) / HIDDEN**0.5
        self.w_in, self.w_out = (nn.Parameter(w.chunk(ranks)[rank].clone()) for w in (w_in, w_out))

    def forward(self, x: Tensor) -> Tensor:
        weights, index = self.router(x).softmax(-1).topk(TOP)
        if self.ranks == 1:
            return bs.experts(x, self.w_in, self.w_out, index, weights)
        x, index, weights = map(self.gather, (x, index, weights))
        own_index = index - self.rank * len(self.w_in)
        y = bs.experts(x, self.w_in, self.w_out, own_index, weights)
        return SumOverRanks.apply(y).chunk(self.ranks)[self.rank]

    def gather(self, x: Tensor) -> Tensor:
        """As a sum, which every backend has on every device."""
        parts = [x if rank == self.rank else torch.zeros_like(x) for rank in range(self.ranks)]
        return SumOverRanks.apply(torch.cat(parts))


def train(model: Mixture, batches: Tensor) -> Tensor:
    """The loss of each step, over all ranks. The task is to give the magnitude of each feature."""
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
    losses = []
    for batch in batches:
        x = batch.chunk(model.ranks)[model.rank]
        loss = (model(x) - x.abs()).square().sum() / batch.numel()
        optimizer.zero_grad()
        loss.backward()
        losses.append(loss.detach())
        if model.ranks > 1:  # Every rank has the router, and only one has each expert.
            distributed.all_reduce(model.router.weight.grad)
            distributed.all_reduce(losses[-1])
        optimizer.step()
    return torch.stack(losses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args()
    rank, device = join_ranks(options.device)
    ranks = distributed.get_world_size() if distributed.is_initialized() else 1
    if EXPERTS % ranks:
        raise SystemExit(f"{ranks} ranks cannot share {EXPERTS} experts evenly")

    torch.manual_seed(1)
    batches = torch.randn(options.steps, TOKENS, WIDTH).to(device)
    whole = train(Mixture().to(device), batches)
    spread = train(Mixture(rank, ranks).to(device), batches) if ranks > 1 else whole

    if distributed.is_initialized():
        distributed.destroy_process_group()
    if rank == 0:
        print("step  one process" + f"  {ranks:3} ranks" * (ranks > 1))
        for step in sorted({*range(0, options.steps, 5), options.steps - 1}):
            print(f"{step:4}  {whole[step]:11.5f}" + f"  {spread[step]:9.5f}" * (ranks > 1))
    if not (torch.allclose(spread, whole, rtol=1e-3) and whole[-1] < whole[0] / 2):
        raise SystemExit("the losses differ, or have not halved")


if __name__ == "__main__":
    main()
