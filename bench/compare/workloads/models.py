"""Randomly initialised models of transformers, on blksp and with that library's defaults."""

import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..timing import STEP
from ..workload import Call, Setup, Workload

# The layers of Llama 3.1 8B, and four of those of Qwen3-30B-A3B with a shorter vocabulary.
LLAMA = {
    **{"model_type": "llama", "num_hidden_layers": 32, "vocab_size": 128256},
    **{"hidden_size": 4096, "intermediate_size": 14336, "max_position_embeddings": 32768},
    **{"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128},
}
QWEN = {
    **{"model_type": "qwen3_moe", "num_hidden_layers": 4, "vocab_size": 32000},
    **{"hidden_size": 2048, "moe_intermediate_size": 768},
    **{"num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": True},
    **{"num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128},
}
SMALL = {
    **{"num_hidden_layers": 1, "vocab_size": 64, "hidden_size": 128, "intermediate_size": 64},
    **{"moe_intermediate_size": 64, "num_experts": 8, "num_experts_per_tok": 2},
    **{"num_attention_heads": 4, "num_key_value_heads": 1},
}


@dataclass
class Job:
    settings: dict[str, Any]
    tokens: Tensor

    def model(self, **implementations: str) -> Any:
        from transformers import AutoConfig, AutoModelForCausalLM

        importlib.import_module("blksp.transformers")
        torch.manual_seed(0)  # Every peer gets the same weights.
        with self.tokens.device:
            config = AutoConfig.for_model(**self.settings)
            return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, **implementations)


def build(setup: Setup, settings: dict[str, Any], shape: tuple[int, int]) -> Job:
    if setup.small:
        settings = {name: SMALL.get(name, value) for name, value in settings.items()}
    return Job(settings, torch.randint(settings["vocab_size"], shape, device=setup.device))


def prefill(job: Job, top: int | None = None) -> Call:
    model = job.model().eval()
    if top:
        from blksp.transformers import sparsify_attention

        sparsify_attention(model, top=top, block_size=128)
    return lambda _: model(job.tokens, logits_to_keep=1).logits


def training_step(job: Job, **implementations: str) -> Call:
    """Gives the output of the first experts. Beyond those, rounding changes the routing."""
    model = job.model(**implementations).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    outputs: list[Tensor] = []
    experts = model.model.layers[0].mlp.experts
    experts.register_forward_hook(lambda _, inputs, output: outputs.append(output.detach()))

    def call(_: int) -> Tensor:
        model(job.tokens, labels=job.tokens, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return outputs.pop()

    return call


def workloads(setup: Setup) -> Iterator[Workload[Job]]:
    yield Workload(
        "model-prefill",
        partial(build, setup, LLAMA, setup.size((1, 32768), (1, 640))),
        {"blksp": partial(prefill, top=setup.size(16, 4)), "transformers": prefill},
        STEP,
        unchecked=("transformers",),
    )
    ours = partial(training_step, experts_implementation="blksp")
    yield Workload(
        "model-experts-train",
        partial(build, setup, QWEN, setup.size((4, 4096), (1, 32))),
        {"blksp": ours, "transformers": training_step},
        STEP,
        has_backward=True,
    )
