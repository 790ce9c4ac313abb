"""The text of traced functions against PyTorch. A C compiler builds it far sooner than PoCL."""

import ctypes
import itertools
import math
import shutil
import subprocess
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.nn.attention.flex_attention import and_masks, noop_mask, or_masks

import blksp as bs
from blksp._functions import tracing
from blksp._functions.tracing import trace
from support import assert_close, assert_equal

PRELUDE = """
#include <stdbool.h>
#include <stdint.h>
#include <tgmath.h>
typedef int64_t i64; typedef uint64_t u64; typedef int32_t i32; typedef uint32_t u32;
#define rsqrt(x) (1 / sqrt(x))
#define MINUS_INFINITY (-INFINITY)
#define tensor0(i) table[(i) < 0 ? (i) + 5 : (i)]
#define add_gradient0(amount, i) (sums[(i) < 0 ? (i) + 5 : (i)] += amount)
#define PAIR float score, int batch, int head, int query, int key, float *table, float *sums
"""

# Of the score, the distance of the query from the key, the key, and a table of 5 floats.
FUNCTIONS = [
    lambda s, d, k, t: s + d // 3 + d // -3 + d % 4 + d % -4 + k // 2 + k % 3,
    lambda s, d, k, t: s + d // (k - 20) + d % (k + 1) + 17 // (k + 1) + 17 % (k - 20),
    lambda s, d, k, t: s + torch.div(d, 3, rounding_mode="trunc") + d.fmod(3) + (d / 41).floor(),
    lambda s, d, k, t: s.detach() // 0.75
    + s % -0.75
    + torch.fmod(s, t[k % 5])
    + s.div(2, rounding_mode="trunc"),
    lambda s, d, k, t: s + (d * 2**20) ** 2 // 2**38 + (d * 2**30 * 8 > 2**33),
    lambda s, d, k, t: s + (d & 5) + (d | k) + (d ^ 3) + ~d + (d >> 1) + (d << 2) + (1 << k % 5),
    lambda s, d, k, t: s + 2 ** (k % 4) + d**3 % 7 + 2 ** (-k / 3) + 1.5**s + t[k % 5] ** s,
    lambda s, d, k, t: s**2 + s**3 + (s.abs() + 1) ** -0.5 + s.square() + torch.pow(s, 0),
    lambda s, d, k, t: s.exp() + torch.exp2(s) + s.expm1() + s.tanh() * torch.sigmoid(s),
    lambda s, d, k, t: (x := s * s + 1).log()
    + x.log2()
    + x.log10()
    + x.log1p()
    + x.sqrt()
    + x.rsqrt(),
    lambda s, d, k, t: s.sin() * s.cos() + s.erf() + (s * s + 1).reciprocal() + 3 / (s * s + 1),
    lambda s, d, k, t: s.floor() + s.ceil() + s.round() + s.trunc() + s.sign() * abs(s) + abs(d),
    lambda s, d, k, t: torch.relu(s) + torch.nn.functional.relu(-s) * 2 + d.relu(),
    lambda s, d, k, t: s.clamp(-1, 1) + s.clamp(max=0.5) + d.clamp_min(0) + torch.clamp(d, -k, k),
    lambda s, d, k, t: torch.max(s, t[k % 5]) + torch.minimum(s, d) + torch.min(d, k),
    lambda s, d, k, t: torch.where((d > 0) & ~(k == 3) | (s <= -1), s * 2, -math.inf),
    lambda s, d, k, t: s.where(torch.logical_xor(d, k >= 2), 1 - s) + s.masked_fill(d != 0, 3),
    lambda s, d, k, t: s * (d > 0).float()
    + s.to(torch.int32)
    + d.to(s.dtype) / 2
    + d.bool().long()
    + k.type(torch.float32) / 4,
    lambda s, d, k, t: s * torch.tensor(2.5)
    + d.new_ones(())
    + s.new_full((), 4)
    + torch.zeros_like(s),
    lambda s, d, k, t: torch.add(s, d, alpha=2) - t[d.clamp(-5, 4)] * s + s.detach() * s,
    lambda s, d, k, t: s / t[(t[k % 5] * 2).long()] - 30 * torch.tanh(s / 30),
    lambda s, d, k, t: d * 0.5,
    lambda s, d, k, t: s + (k * (2**62 + 1) < 0) + (d * 6364136223846793005 + 2**62) % 7,
    lambda s, d, k, t: s + d.masked_fill(k > 2, 1.5) + torch.rsub(d, k),
    lambda s, d, k, t: s.clone().add_(d).mul_(s) + (0 < d) + (2 - k >= d),  # noqa: SIM300
]


def as_score_mod(function, table):
    return lambda score, batch, head, query, key: function(score, query - key, key, table)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    if shutil.which("cc") is None:
        pytest.skip("needs a C compiler")
    text, path = PRELUDE, tmp_path_factory.mktemp("functions") / "functions.so"
    for n, function in enumerate(FUNCTIONS):
        score_mod = as_score_mod(function, torch.ones(5, requires_grad=True))
        source, _ = trace(None, score_mod, torch.device("cpu"), [16])
        text += f"float score{n}(PAIR) {{ {source.score} }}\n"
        text += f"float derivative{n}(PAIR) {{ {source.derivative} }}\n"
        text += f"void gradients{n}(PAIR) {{ float gradient = 3; {source.gradients} }}\n"
    command = ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", path, "-lm"]
    subprocess.run(command, input=text, text=True, check=True)
    return ctypes.CDLL(path)


@pytest.mark.parametrize("n", range(len(FUNCTIONS)))
def test_values_and_gradients(compiled, n):
    table, sums = torch.tensor([0.5, 1.25, 0.75, 2, 1], requires_grad=True), torch.zeros(5)
    pairs = list(itertools.product([-2.3, -1, 0, 0.5, 1.25, 1.9], [0, 4, 41], [0, 2, 3, 9]))
    score, query, key = (torch.tensor(column) for column in zip(*pairs, strict=True))
    expected = FUNCTIONS[n](score.requires_grad_(), query - key, key, table) + 0 * score
    slopes, of_table = torch.autograd.grad(expected.sum(), [score, table], materialize_grads=True)

    def run(name):
        function = compiled[f"{name}{n}"]
        function.restype = ctypes.c_float
        pointers = ctypes.c_void_p(table.data_ptr()), ctypes.c_void_p(sums.data_ptr())
        return torch.tensor([function(ctypes.c_float(s), 0, 0, *at, *pointers) for s, *at in pairs])

    torch.testing.assert_close(run("score"), expected.detach())
    torch.testing.assert_close(run("derivative"), slopes)
    run("gradients")
    assert_close(sums, 3 * of_table)


@pytest.mark.usefixtures("_full_run")
def test_every_operation_on_the_device(device):
    """The log-sum-exp of one key is its score. Each head takes one of the functions."""
    table = torch.tensor([0.5, 1.25, 0.75, 2, 1], device=device, requires_grad=True)

    def score_mod(score, batch, head, query, key):
        result = score.to(torch.bfloat16).float() + score.half().float()
        for n, function in enumerate(FUNCTIONS):
            result = torch.where(head == n, function(score, query - 9, query % 7, table), result)
        return result

    q = torch.randn(1, len(FUNCTIONS) + 1, 20, 1, device=device, requires_grad=True)
    k = torch.ones_like(q[:, :, :1])
    _, lse = bs.flex_attention(q, k, k, score_mod, scale=1.0, return_lse=True)
    head, query = (torch.arange(n, device=device) for n in q.shape[1:3])
    expected = score_mod(q[..., 0], 0, head[:, None], query, 0)
    torch.testing.assert_close(lse, expected, rtol=2e-5, atol=2e-5)
    weights = torch.rand_like(lse) * expected.isfinite()
    found, wanted = (torch.autograd.grad(x, [q, table], weights) for x in (lse, expected))
    assert_close(found[0][:, :-1], wanted[0][:, :-1], 1e-4)
    assert_close(found[1], wanted[1], 1e-4)


def test_functions_that_do_nothing_leave_no_text():
    source, tensors = trace(noop_mask, lambda score, *_: score, torch.device("cpu"), [16])
    assert (source, tensors) == (("", "", "", ""), [])


def test_an_added_term_has_the_derivative_that_the_library_recognises():
    slopes = torch.ones(4)
    source, _ = trace(None, lambda s, b, h, q, k: s + slopes[h] * (k - q), slopes.device, [16])
    assert source.derivative == "return 1;"


def test_a_row_of_a_table_has_its_shape():
    table = torch.ones(4, 7)
    source, _ = trace(lambda b, h, q, k: k < table[h].shape[0], None, table.device, [16])
    assert "key < 7" in source.mask


def test_a_long_sequence_gets_wide_integers():
    def mask_mod(batch, head, query, key):
        return query + key > 5

    short, long = (trace(mask_mod, None, torch.device("cpu"), [n])[0].mask for n in (99, 2**30))
    assert ("i64" in short, "i64" in long) == (False, True)


def traced(function):
    source, tensors = trace(None, function, torch.device("cpu"), [99])
    return source, [x.tolist() for x in tensors]


class Bias(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.settings = SimpleNamespace(factor=2)
        self.table = torch.nn.Parameter(torch.rand(5))

    def add(self, score, batch, head, query, key):
        return score * self.settings.factor + self.table[head]


def test_equal_functions_are_traced_once(monkeypatch):
    def make():
        slopes, bias, sides = torch.rand(5), Bias(), [4, 5]
        near = and_masks(noop_mask, lambda b, h, q, k: all(n > 0 for n in sides) & (q > k))
        return partial(
            lambda s, b, h, q, k, cap: torch.where(
                near(b, h, q, k), bias.add(s, b, h, q, k), slopes[h] * math.log(cap)
            ),
            cap=3.0,
        ), [bias.table.tolist(), slopes.tolist()]

    source, _ = traced(make()[0])
    monkeypatch.setattr(tracing, "record", None)
    function, values = make()
    assert traced(function) == (source, values)


FACTOR = 2


def test_a_trace_follows_whatever_its_function_reads(monkeypatch):
    bias, numbers, named, first = Bias(), [1], {"a": 1}, torch.rand(5)
    number, second, flag, opaque, turn = 1, first, torch.tensor(1), Bias(), [0]
    first.offset = 1

    def by_default(s, b, h, q, k, factor=2):
        return s * factor

    def in_turn(s, b, h, q, k):
        turn[0] = 1 - turn[0]
        return s + turn[0]

    functions = [
        bias.add,
        by_default,
        lambda s, *_: s * FACTOR,
        lambda s, *_: s + number,
        lambda s, *_: s + sum(n * FACTOR for n in numbers),
        lambda s, *_: s + named.get("a"),
        lambda s, b, h, q, k: s + first[h] * second[q],
        lambda s, b, h, q, k: s + (second * 2)[h],
        lambda s, b, h, q, k: s + second.data[h],
        lambda s, *_: s + len(second) + second.shape[0],
        lambda s, *_: s + first.offset,
        lambda s, *_: s + int(flag),
        lambda s, *_: s + (x := opaque).settings.factor * x.training,
        lambda s, *_: s + torch.is_grad_enabled(),
    ]
    before = [traced(function) for function in functions * 2][len(functions) :]
    monkeypatch.setitem(globals(), "FACTOR", 3)
    by_default.__defaults__ = (3,)
    bias.settings.factor = opaque.settings.factor = numbers[0] = named["a"] = first.offset = 3
    number, second = 2.5, torch.rand(6)
    flag.data.fill_(3)
    with torch.no_grad():
        after = [traced(function) for function in functions]
        monkeypatch.setattr(tracing, "_known", {})
        assert after == [traced(function) for function in functions]
    assert all(old != new for old, new in zip(before, after, strict=True))
    turns = [traced(in_turn) for _ in range(4)]
    assert turns[0] == turns[2] != turns[1] == turns[3]


def test_masks_of_captured_tensors_on_the_device(device):
    """With blocks of one pair, the search gives the mask itself."""
    kinds = torch.int8, torch.uint8, torch.int16, torch.float16, torch.bfloat16, torch.float64
    tables = [torch.randint(-9, 9, (5, 9), device=device).to(kind).T for kind in kinds]
    flags = (torch.rand(2, 1, 9, 11, device=device) < 0.3).expand(2, 3, 9, 11)
    offset = torch.tensor(3, device=device)

    def by_tables(batch, head, query, key):
        return sum(table[query][key % 5 - 2].float() for table in tables) % 3 == 0

    def by_flags(batch, head, query, key):
        return flags[batch, head][query, key]

    mask_mod = and_masks(or_masks(by_tables, by_flags), lambda b, h, q, k: offset + q >= k)
    mask = bs.create_block_mask(mask_mod, 2, 3, 9, 11, device, BLOCK_SIZE=1)
    expected = torch.nn.attention.flex_attention.create_mask(mask_mod, 2, 3, 9, 11, device)
    assert_equal(mask.to_dense().bool(), expected)


TABLE, SCALAR = torch.ones(4, 4), torch.ones(())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda s, q: torch.lgamma(s), "cannot use lgamma"),
        (lambda s, q: s.sum(), "cannot use sum"),
        (lambda s, q: torch.isin(q, 3), "cannot use isin"),
        (lambda s, q: torch.full((), q), "cannot use full"),
        (lambda s, q: s.max(), r"cannot use max\(x\)"),
        (lambda s, q: s.round(decimals=1), r"cannot use round\(x, decimals"),
        (lambda s, q: q.new_ones(3), "a tensor with dimensions"),
        (lambda s, q: SCALAR.add_(s), "in place on a captured tensor"),
        (lambda s, q: s if q > 0 else -s, "use torch.where"),
        (lambda s, q: s + [1, 2][q], "index of a list"),
        (lambda s, q: math.sqrt(q), "Python's numbers"),
        (lambda s, q: s + TABLE[q], "an index for each"),
        (lambda s, q: s + TABLE, "an index for each"),
        (lambda s, q: s + TABLE[:, q], "slice"),
        (lambda s, q: s + TABLE[q, s], "no integer"),
        (lambda s, q: s + TABLE[None, None, None][q, q, q, q, q], "5 dimensions"),
        (lambda s, q: sum(TABLE.clone()[q, q] for _ in range(9)), "more than 8 tensors"),
        (lambda s, q: s + q**q, "a power of integers"),
        (lambda s, q: s & 1, "& on a float"),
    ],
)
def test_refusals(function, message):
    q = torch.ones(1, 1, 4, 8)
    with pytest.raises(NotImplementedError, match=message):
        bs.flex_attention(q, q, q, lambda score, b, h, query, key: function(score, query))
