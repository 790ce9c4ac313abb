"""Layout tensors that change. With `waits` or `reads`, those on the CPU take a GPU's paths."""

import weakref
from unittest.mock import Mock

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import blksp as bs
from blksp import _layout_tensors
from blksp._runtime import comparison
from blksp._runtime.device import Device
from blksp._runtime.library import EarlierCallError
from support import S, as_layout, assert_equal, blocks, compress, expand, layout_of, random_layout


@pytest.fixture
def reads(monkeypatch, waits):
    """The name of each layout tensor that the host reads."""
    names, read_mask = [], _layout_tensors.read_mask

    def counting(name, *arguments):
        names.append(name)
        return read_mask(name, *arguments)

    monkeypatch.setattr(_layout_tensors, "read_mask", counting)
    return names


@pytest.fixture
def operations(monkeypatch, waits):
    """For each operation, how many waits came before it."""
    seen, run = [], Device.run
    monkeypatch.setattr(Device, "run", lambda *given: seen.append(len(waits)) or run(*given))
    return seen


def assert_current(x, layout, **options):
    assert_equal(bs.ops.to_dense(x, layout, S, **options), expand(x, layout))


def test_a_layout_and_what_is_derived_from_it_are_read_once(device, reads):
    layout = random_layout(device, 2, 3, 4)
    x = blocks(layout)
    for _ in range(2):
        y, transposed = bs.ops.transpose(x, layout, S)
        product = bs.layouting.build_sparsity_layout_matmul(layout, transposed)
        bs.ops.to_dense(blocks(product), product, S)
        assert_equal(bs.ops.to_dense(y, transposed, S), expand(x, layout).mT)
    assert len(reads) == 1


RECORDED_EDITS = [
    lambda layout: layout.logical_not_(),
    lambda layout: layout.view(-1).copy_(layout.flatten().flip(0)),
    lambda layout: setattr(layout, "data", ~layout),
    lambda layout: layout.resize_(1, 2, 1),
]
OTHER_EDITS = [
    lambda layout: layout.data.logical_not_(),
    lambda layout: torch.from_dlpack(layout).logical_not_(),
]


@pytest.mark.parametrize(
    ("edit", "has_cache"),
    [(edit, False) for edit in RECORDED_EDITS + OTHER_EDITS]
    + [(edit, True) for edit in RECORDED_EDITS],
)
@pytest.mark.parametrize("is_returned", [False, True])
@pytest.mark.usefixtures("waits")
def test_an_edited_layout_is_not_served_stale(device, edit, has_cache, is_returned):
    layout, cache = layout_of(device, [[1, 0]]), {} if has_cache else None
    x = blocks(layout)
    if is_returned:
        layout = bs.ops.repeat_interleave(x, layout, 1, S)[1]
    bs.ops.to_dense(x, layout, S, layout_cache=cache)
    edit(layout)
    assert_current(x, layout, layout_cache=cache)


def test_a_cpu_layout_is_read_even_with_a_cache():
    layout, cache = layout_of("cpu", [[1, 0]]), {}
    x = blocks(layout)
    for _ in range(2):
        assert_current(x, layout, layout_cache=cache)
        layout.data.logical_not_()


def test_a_call_waits_once_and_after_its_operation(device, waits, reads, operations):
    left = random_layout(device, 2, 3, 3)
    right, output = left.flip(1).half(), left.flip(2).long()
    arguments = blocks(left), left, blocks(right), right
    bs.ops.matmul(*arguments, output, S)
    assert (waits, len(reads)) == ([], 3)
    bs.ops.matmul(*arguments, sparsity_layout_output=output, sparsity_block_size=S)
    assert (waits, operations) == ([3], [0, 0])

    output.data.fill_(1)
    found = bs.ops.matmul(*arguments, output, S)
    assert reads[3:] == ["sparsity_layout_output"]
    expected = bs.ops.matmul(*arguments, as_layout(output), S)
    assert_equal(found, expected)

    waits.clear()
    bs.ops.softmax_fused(arguments[0], left, S)  # It calls another public function.
    assert waits == [1]


@pytest.mark.usefixtures("waits")
def test_only_the_errors_of_the_present_pattern_escape(device):
    layout = layout_of(device, [[1, 0]]).float()
    x = blocks(layout)
    assert_current(x, layout)
    layout.data.fill_(1)
    assert_current(blocks(layout), layout)
    with pytest.raises(ValueError, match="has 2 blocks"):
        bs.ops.to_dense(x, layout, S)
    layout.data.zero_()
    with pytest.raises(ValueError, match="has 0 blocks") as caught:
        bs.ops.to_dense(x, layout, S)
    assert caught.value.__context__ is None
    layout.data.fill_(2)
    with pytest.raises(ValueError, match="either 0 or 1"):
        bs.ops.to_dense(x[:0], layout, S)


@pytest.mark.usefixtures("waits")
def test_the_error_of_an_earlier_call_is_not_dropped_with_a_stale_run(device, monkeypatch):
    layout = layout_of(device, [[1, 0]])
    x = blocks(layout)
    assert_current(x, layout)
    layout.data.logical_not_()
    monkeypatch.setattr(Device, "run", Mock(side_effect=[EarlierCallError("earlier"), x]))
    with pytest.raises(ValueError, match="earlier"):
        bs.ops.to_dense(x, layout, S)


@pytest.mark.usefixtures("waits")
def test_builders_and_checks_see_an_edit(device):
    layout = layout_of(device, [[1, 0], [0, 0]])
    assert not bs.ops.is_row_striped_layout(layout)
    layout.data[0, 0] = True
    assert bs.ops.is_row_striped_layout(layout)
    layout.data[0, 1] = True
    bs.utils.validation.validate_sparsity(S, (blocks(layout), layout))


@pytest.mark.usefixtures("waits")
def test_a_strided_layout_is_compared_too(device):
    bs.utils.disable_validation()
    row, whole = layout_of(device, [[1, 0]]), layout_of(device, *[[[1, 1]]] * 2)
    layout, x = row.expand(2, 1, 2), blocks(whole)
    for _ in range(2):
        assert_equal(
            bs.ops.adapt_layout(x, whole, S, S, layout)[0], compress(expand(x, whole), layout)
        )
        row.data.logical_not_()


def test_a_repeated_call_draws_one_seed(device, operations):
    q, layout = torch.randn(1, 1, 32, 32, device=device), layout_of(device, [[1, 0], [0, 1]])
    options = {"block_size": S, "bias": blocks(layout), "dropout": 0.5}
    bs.attention(q, q, q, bias_layout=layout, **options)
    layout.data.logical_not_()
    results = []
    for given in (layout, as_layout(layout)):
        torch.manual_seed(1)
        results.append((bs.attention(q, q, q, bias_layout=given, **options), torch.rand(4)))
    assert len(operations) == 4
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_checkpoints_and_dispatch_modes_see_one_run(device, operations):
    layout = layout_of(device, [[1, 0], [0, 1]])
    x = blocks(layout).requires_grad_()

    def gradient(function):
        return torch.autograd.grad(function(x, layout, S).sin().sum(), x)[0]

    bs.ops.softmax(x, layout, S)
    layout.data.copy_(layout_of(device, [[1, 1], [0, 0]]))
    found = gradient(lambda *given: checkpoint(bs.ops.softmax, *given, use_reentrant=False))
    assert_equal(found, gradient(bs.ops.softmax))

    layout.data.logical_not_()
    operations.clear()
    with FlopCounterMode(display=False):
        y = bs.ops.to_dense(x, layout, S)
    assert len(operations) == 1
    assert_equal(y, expand(x, layout))


def test_a_cache_vouches_for_the_patterns_that_it_has_seen(device, waits):
    layout, caches = layout_of(device, [[1, 0]]), ({}, {})
    x = blocks(layout)

    def step():
        y, repeated = bs.ops.repeat(x, layout, (1, 2, 1), S, layout_cache=caches[0])
        found = bs.ops.to_dense(y, repeated, S, layout_cache=caches[1])
        assert_equal(found, expand(x, layout).repeat(1, 2, 1))
        assert_equal(caches[0]["sparsity_layout_o"], repeated)

    for _ in range(2):
        step()
        waits.clear()
        step()
        assert waits == []
        layout.data.logical_not_()
        caches[0].clear()


def test_inference_mode(device, reads):
    with torch.inference_mode():
        layout, cache = layout_of(device, [[1, 0]]), {}
        x = blocks(layout)
        y, returned = bs.ops.transpose(x, layout, S, cache)
        assert_current(x, layout, layout_cache=cache)
        assert_current(y, returned, layout_cache=cache)
        assert len(reads) == 1
        for data, edited in ((x, layout), (y, returned)):
            edited.logical_not_()
            assert_current(data, edited, layout_cache=cache)
    assert_current(x, layout)


@pytest.mark.parametrize("cache", [None, {}])
def test_under_capture_an_assertion_replaces_the_wait(monkeypatch, waits, cache):
    """The CPU runs at once what a graph would run in each replay."""
    layout = layout_of("cpu", [[1, 0]])
    x, memory = blocks(layout), weakref.ref(layout.untyped_storage())
    assert_current(x, layout, layout_cache=cache)
    monkeypatch.setattr(comparison, "is_capturing", lambda tensor: True)
    assert_current(x, layout, layout_cache=cache)
    layout.data.logical_not_()
    with pytest.raises(RuntimeError, match="changed since this CUDA graph"):
        bs.ops.to_dense(x, layout, S, layout_cache=cache)
    assert waits == []
    del layout
    assert memory() is not None


@pytest.mark.usefixtures("waits")
def test_no_tensor_is_kept_alive(device):
    layout = random_layout(device, 2, 3, 4)
    for _ in range(2):
        bs.ops.is_row_striped_layout(layout)
    number, memory = id(layout), weakref.ref(layout.untyped_storage())
    assert number in _layout_tensors._known
    del layout
    assert number not in _layout_tensors._known
    assert memory() is None
