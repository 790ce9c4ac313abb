import pytest
import torch

import blksp as bs
from support import (
    S,
    as_layout,
    assert_close,
    assert_equal,
    assert_matches,
    blocks,
    compress,
    dense_attention,
    distances,
    element_mask,
    expand,
    layout_of,
    random_layout,
)


class Case:
    """Two batches of 48 queries and keys with 32 features, and sparse q, k and v."""

    def __init__(self, device):
        self.layouts = [random_layout(device, 2, 3, 2, density=0.8) for _ in range(3)]
        self.layout = random_layout(device, 2, 3, 3)
        self.layout_o = self.layout.float() @ self.layouts[2].float() > 0
        self.inputs = [blocks(layout) for layout in self.layouts]

    def arguments(self, *inputs):
        pairs = zip(inputs or self.inputs, self.layouts, strict=True)
        return *(item for pair in pairs for item in pair), self.layout, S

    def reference(self, *inputs, visible=True, **options):
        dense = [expand(x, layout) for x, layout in zip(inputs, self.layouts, strict=True)]
        o, _ = dense_attention(*dense, element_mask(self.layout) & visible, **options)
        return compress(o, self.layout_o)


@pytest.fixture
def case(device):
    return Case(device)


def test_the_default_output_layout_is_left_in_the_cache(case):
    cache = {}
    o = assert_matches(
        lambda *inputs: bs.ops.flash_attention(*case.arguments(*inputs), layout_cache=cache),
        case.reference,
        *case.inputs,
    )
    assert type(o) is bs.BlksprsTensor
    assert_equal(cache["sparsity_layout_o"], case.layout_o)
    assert cache["n_sparse_blocks_o"] == len(o)


def test_layout_objects_and_a_given_output_layout(case, device):
    case.layout_o = random_layout(device, 2, 3, 2)
    arguments = [
        as_layout(item) if isinstance(item, torch.Tensor) and item.dtype == torch.bool else item
        for item in case.arguments()
    ]
    o = bs.ops.flash_attention(*arguments, sparsity_layout_o=as_layout(case.layout_o))
    assert_close(o, case.reference(*case.inputs))


def test_with_a_given_output_layout_a_gpu_attention_layout_is_not_read(case, device, waits):
    biased, cache = random_layout(device, 2, 3, 3), {}
    layout = case.layout.float()
    bs.ops.is_row_striped_layout(layout)  # The host has seen it.

    def function(q, k, v, bias):
        pairs = zip((q, k, v), map(as_layout, case.layouts), strict=True)
        return bs.ops.flash_attention(
            *(item for pair in pairs for item in pair),
            *(layout, S, None, None, None, bias, as_layout(biased), cache),
            as_layout(case.layout_o),
        )

    def reference(q, k, v, bias):
        return case.reference(q, k, v, bias=expand(bias, biased))

    case.layout = ~case.layout
    layout.data.copy_(case.layout)
    assert_matches(function, reference, *case.inputs, blocks(biased))
    assert waits == []
    assert_equal(cache["sparsity_layout_o"], case.layout_o)
    layout = layout[:, :2].clone()
    with pytest.raises(ValueError, match=r"attention_layout is \(2, 2, 3\).*must match"):
        function(*case.inputs, blocks(biased))


@pytest.mark.parametrize("mask_dtype", [torch.bool, torch.float16])
def test_scale_mask_and_bias(case, device, mask_dtype):
    masked, biased = random_layout(device, 2, 3, 3), random_layout(device, 2, 3, 3)
    mask = blocks(masked) > 0.5

    def function(q, k, v, bias):
        extras = mask.to(mask_dtype), masked, bias, biased
        return bs.ops.flash_attention(*case.arguments(q, k, v), 0.3, *extras)

    def reference(q, k, v, bias):
        visible = ~expand(mask, masked)
        return case.reference(q, k, v, visible=visible, scale=0.3, bias=expand(bias, biased))

    assert_matches(function, reference, *case.inputs, blocks(biased))


def causal_pairs(lengths):
    is_valid = torch.arange(48, device=lengths.device)[:, None] < lengths[:, None, None]
    return (distances(48, 48, lengths.device) >= 0) & is_valid


def test_causal_lengths(case, device):
    lengths = torch.tensor([41, 7], device=device)
    assert_matches(
        lambda *inputs: bs.ops.flash_attention(*case.arguments(*inputs), causal_lengths=lengths),
        lambda *inputs: case.reference(*inputs, visible=causal_pairs(lengths)),
        *case.inputs,
    )


def relative_bias(q, embeddings, relations, bounds, validity):
    bias, start = 0, 0
    for term, (lowest, highest) in enumerate(bounds):
        difference = relations[0][term][:, :, None] - relations[1][term][:, None]
        rows = start + difference.clamp(lowest, highest).long() - lowest
        counts = validity[0][term][:, :, None] & validity[1][term][:, None]
        bias, start = (
            bias + (q @ embeddings.mT).gather(2, rows) * counts,
            start + highest - lowest + 1,
        )
    return bias


def test_relative_embeddings(case, device):
    bounds = [(-3, 2), (0, 4)]
    relations = torch.randint(-6, 6, (2, 2, 2, 48), device=device)
    validity = torch.rand(2, 2, 2, 48, device=device) < 0.8

    def function(q, k, v, embeddings):
        return bs.ops.flash_attention_relative_embeddings(
            *case.arguments(q, k, v),
            *(*relations, embeddings, bounds),
            key_relations_are_unique=[True, False],
            query_relation_validity=validity[0],
            key_relation_validity=validity[1],
        )

    def reference(q, k, v, embeddings):
        bias = relative_bias(expand(q, case.layouts[0]), embeddings, relations, bounds, validity)
        return case.reference(q, k, v, bias=bias)

    assert_matches(function, reference, *case.inputs, torch.randn(2, 11, 32, device=device) / 4)


@pytest.mark.parametrize("is_selection", [False, True])
@pytest.mark.usefixtures("waits")
def test_one_relative_embedding(case, device, is_selection):
    relations = torch.randint(-6, 6, (2, 1, 2, 48), device=device)
    embedding, lengths = (
        torch.randn(2, 6, 32, device=device) / 4,
        torch.tensor([48, 20], device=device),
    )
    o = bs.ops.flash_attention_relative_embedding(
        *(*case.arguments(), *relations[:, 0], embedding, -3, 2),
        causal_lengths=lengths,
        sparsity_layout_o=case.layout_o if is_selection else None,
    )
    q = expand(case.inputs[0], case.layouts[0])
    bias = relative_bias(q, embedding, relations, [(-3, 2)], relations < 6)
    assert_close(o, case.reference(*case.inputs, visible=causal_pairs(lengths), bias=bias))


def test_a_cache_built_ahead(device):
    layout = layout_of(device, [[0, 1, 1], [0, 0, 1]])
    q, v = layout_of(device, [[1], [1]]), layout_of(device, [[1, 1], [1, 0], [0, 0]])
    given = {}
    cache = bs.ops.flash_attention_build_layout_cache(layout, q, None, v, 2, 3, 1, lut=given)
    assert cache is given
    assert cache["key_offsets"].device == device
    assert {key: value.tolist() for key, value in cache.items() if torch.is_tensor(value)} == {
        "key_offsets": [0, 2, 3],
        "key_indices": [1, 2, 2],
        "query_offsets": [0, 0, 1, 3],
        "query_indices": [0, 0, 1],
        "sparsity_layout_o": [[[True, False], [False, False]]],
    }
    with pytest.raises(ValueError, match=r"sparsity_layout_v has shape .* must be \(1, 3, 5\)"):
        bs.ops.flash_attention_build_layout_cache(layout, q, None, v, n_head_blocks_v=5)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"scale": torch.tensor(1.0)}, TypeError, "scale must be a real number"),
        ({"scale": True}, TypeError, "scale must be a real number"),
        ({"attention_mask": torch.zeros(18, S, S)}, ValueError, "provided together"),
        ({"sparsity_layout_bias": torch.ones(2, 3, 3)}, ValueError, "provided together"),
        (
            {
                "attention_mask": torch.full((18, S, S), 2.0),
                "sparsity_layout_mask": torch.ones(2, 3, 3),
            },
            ValueError,
            "holds 2.0.*either 0 or 1",
        ),
        (
            {"attention_bias": torch.ones(9, S, S), "sparsity_layout_bias": torch.ones(1, 3, 3)},
            ValueError,
            "must match attention_layout",
        ),
        ({"sparsity_layout_o": torch.ones(2, 3, 3)}, ValueError, "Output sparsity layout shape"),
        ({"causal_lengths": [1, 2]}, TypeError, "integral"),
        ({"causal_lengths": torch.ones(2)}, TypeError, "integral"),
        ({"causal_lengths": torch.tensor([[1, 2]])}, ValueError, "one-dimensional"),
        ({"causal_lengths": torch.tensor([1])}, ValueError, "each batch"),
        ({"causal_lengths": torch.tensor([1, 49])}, ValueError, "between zero and 48"),
        ({"causal_lengths": torch.tensor([-1, 1])}, ValueError, "between zero and 48"),
    ],
)
def test_bad_options(case, device, options, error, message):
    moved = {key: x.to(device) if torch.is_tensor(x) else x for key, x in options.items()}
    with pytest.raises(error, match=message):
        bs.ops.flash_attention(*case.arguments(), **moved)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"relation_bounds": []}, ValueError, "from 1 to 8"),
        ({"relation_bounds": [(2, 1)]}, ValueError, "must not exceed"),
        ({"relation_bounds": [(0.0, 1)]}, TypeError, "must contain integers"),
        ({"relation_bounds": [(0, 2)]}, ValueError, "embeddings has 2 rows, but must have 3"),
        ({"key_relations": torch.zeros(1, 2, 48)}, TypeError, "integer dtype"),
        ({"key_relations": torch.zeros(1, 2, 47).int()}, ValueError, "47 tokens"),
        ({"key_relation_validity": torch.ones(1, 2, 48).bool()}, ValueError, "provided together"),
        (
            {"query_relation_validity": torch.ones(1), "key_relation_validity": torch.ones(1)},
            TypeError,
            "bool",
        ),
        ({"key_relations_are_unique": [1]}, TypeError, "a bool for each term"),
    ],
)
def test_bad_relative_terms(case, device, change, error, message):
    options = {
        "query_relations": torch.zeros(1, 2, 48, dtype=torch.int16),
        "key_relations": torch.zeros(1, 2, 48, dtype=torch.int16),
        "relative_embeddings": torch.zeros(2, 2, 32),
        "relation_bounds": [(0, 1)],
    } | change
    moved = {key: x.to(device) if torch.is_tensor(x) else x for key, x in options.items()}
    with pytest.raises(error, match=message):
        bs.ops.flash_attention_relative_embeddings(*case.arguments(), **moved)


def test_the_overhang_of_a_floating_mask_is_not_validated(device):
    tokens, pairs = (bs.Layout.full((1, 20, n), S) for n in (S, 20))
    q = bs.ops.to_sparse(torch.randn(1, 20, S, device=device), tokens, S)
    ones = bs.ops.to_sparse(torch.ones(1, 20, 20, device=device), pairs, S)
    operands = (q, tokens) * 3
    o = bs.ops.flash_attention(
        *operands, pairs, S, attention_mask=ones.log(), sparsity_layout_mask=pairs
    )
    assert_close(o, bs.ops.flash_attention(*operands, pairs, S))
