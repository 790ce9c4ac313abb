"""Layers whose indexer chooses key blocks for each token, as MiniMax-M3's do.

Such a layer hands its attention the blocks and no mask, and would so lose the batch's padding. A
hook passes the layer's own mask on: the running count of valid keys, which ends at the last query.
"""

from typing import Any

import torch
from torch import Tensor, nn

from blksp._runtime.torch_internals import never_compiled_alone
from blksp._selection import Selection
from blksp.transformers._masks import lengths_and_holes


@never_compiled_alone
def watch(layer: nn.Module, name: str, child: nn.Module | None) -> None:
    """PyTorch calls it whenever a module gets a child."""
    config = getattr(layer, "config", None) if name == "indexer" else None
    if getattr(config, "_attn_implementation", None) == "blksp" and hasattr(child, "topk_blocks"):
        layer.register_forward_pre_hook(_pass_mask_on, with_kwargs=True)


def _pass_mask_on(layer: nn.Module, arguments: Any, keywords: dict[str, Any]) -> Any:
    return arguments, {**keywords, "blksp_key_counts": keywords.get("attention_mask")}


def selected_options(layer: Any, indices: Tensor, counts: Any, keys: int) -> dict[str, Any]:
    if counts is None:
        raise NotImplementedError(
            'a model that chooses its own blocks must be built with attn_implementation="blksp", '
            "and cannot be switched to it"
        )
    if not isinstance(counts, Tensor) or counts.dim() != 2:
        raise NotImplementedError("a model that chooses its own blocks takes no packed sequences")
    # In a static cache, the counts start with a negative number for each unwritten key.
    unwritten, last = -counts[:, :1], counts.shape[1] - 1
    places = (torch.arange(keys, device=counts.device) + unwritten).clamp_max(last - 1)
    lengths, holes = lengths_and_holes(counts.diff().gather(1, places) > 0, last - unwritten[:, 0])
    selection = Selection(indices, (1, layer.indexer.block_size))
    return {"layout": selection, "causal": True, "key_lengths": lengths, "mask": holes}
