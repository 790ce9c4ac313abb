"""Importing this gives transformers' models `attn_implementation="blksp"`."""

import torch
from transformers import AttentionInterface, AttentionMaskInterface

from blksp.transformers import _attention, _indexers, _masks
from blksp.transformers._sparsity import sparsify_attention

__all__ = ["sparsify_attention"]

AttentionInterface.register("blksp", _attention.forward)
AttentionMaskInterface.register("blksp", _masks.create_mask)
torch.nn.modules.module.register_module_module_registration_hook(_indexers.watch)
