"""The function that transformers' attention layers call."""

from typing import Any

import torch
from torch import Tensor, nn

from blksp.ops._dense_attention import attention
from blksp.transformers._indexers import selected_options
from blksp.transformers._masks import Mask
from blksp.transformers._sparsity import setting_of, sparse_options


def _mask_options(mask: Tensor | Mask, query: Tensor, key: Tensor) -> dict[str, Any]:
    if isinstance(mask, Mask) and not mask.fits(query.shape[2], key.shape[2]):
        mask = mask.additive()  # It may still broadcast.
    if isinstance(mask, Mask):
        return {
            "causal": mask.causal,
            "window": mask.window,
            "key_lengths": mask.key_lengths,
            "query_documents": mask.documents,
            "mask": mask.hidden,
        }
    mask = mask[(None,) * (4 - mask.dim())]
    return {"mask": ~mask} if mask.dtype == torch.bool else {"bias": mask}


def _is_made_sparse(mask: Tensor | Mask | None, causal: bool, window: int | None) -> bool:
    if mask is None:
        return causal and not window
    if isinstance(mask, Mask) and (mask.is_understood or mask.is_local):
        return mask.causal and not mask.is_local
    if causal and not window:
        raise NotImplementedError(
            "a layer with a custom attention mask cannot be made sparse: pass a mask of (batch, "
            "tokens), or call sparsify_attention(model) to make the model dense again"
        )
    return False


def forward(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | Mask | None = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    *,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    position_bias: Tensor | None = None,
    s_aux: Tensor | None = None,
    sinks: Tensor | None = None,
    block_indices: Tensor | None = None,
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """As `AttentionInterface` calls it. A mask overrules `is_causal` and `sliding_window`."""
    if others.get("output_attentions"):
        raise NotImplementedError('output_attentions needs attn_implementation="eager"')
    if others.get("block_table") is not None:
        raise NotImplementedError("the block tables of continuous batching are not supported")
    if others.get("indices") is not None and not isinstance(attention_mask, Tensor):
        raise NotImplementedError("a model's own choice of single keys must come with its mask")
    causal = bool(getattr(module, "is_causal", False) if is_causal is None else is_causal)
    if block_indices is not None:
        counts = others.get("blksp_key_counts")
        options = selected_options(module, block_indices, counts, key.shape[2])
    elif attention_mask is None:
        options = {"causal": causal, "window": (sliding_window or 0) if causal else 0}
    else:
        options = _mask_options(attention_mask, query, key)
    if cu_seq_lens_q is not None and not isinstance(attention_mask, Tensor):
        if len(query) != 1 or options.get("key_lengths") is not None:
            raise ValueError("cu_seq_lens_q needs a batch of 1 without padding or a static cache")
        options.update(query_documents=cu_seq_lens_q, key_documents=cu_seq_lens_k)
    if position_bias is not None:
        options["bias"] = position_bias + options["bias"] if "bias" in options else position_bias
    options.update(scale=scaling, soft_cap=softcap or 0.0, dropout=dropout, sinks=s_aux)
    setting = setting_of(getattr(module, "config", None))
    is_selected = block_indices is not None or others.get("indices") is not None
    if setting and not is_selected and _is_made_sparse(attention_mask, causal, sliding_window):
        options.update(sparse_options(setting, query, key, options))

    o, lse = attention(query, key, value, return_lse=True, **options)
    if sinks is not None:  # One for each query, where `s_aux` has one for each head.
        o = (o * torch.sigmoid(lse[..., None] - sinks)).to(o.dtype)
    return o.transpose(1, 2).contiguous(), None
